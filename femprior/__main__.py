"""`python -m femprior` is the `femprior` command."""

from femprior.cli import main

if __name__ == "__main__":
    main()
