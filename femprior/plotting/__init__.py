"""Pictures. Import these modules only when one is wanted: matplotlib loads slowly."""
