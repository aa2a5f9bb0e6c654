from duraspec.cli import main

main()
