"""`python -m fcmseg` is the `fcmseg` command."""

from fcmseg.cli import main

if __name__ == "__main__":
    main(prog_name="fcmseg")
