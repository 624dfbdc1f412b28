"""`python cli.py …` is the `warpfold` command."""

from warpfold_bench.cli import main

if __name__ == "__main__":
    main()
