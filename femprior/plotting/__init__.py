"""Pictures, from plain arrays. Import these only when a picture is wanted: matplotlib loads slowly."""
