from warpfold_bench.cli import main

main()
