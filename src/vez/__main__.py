from vez.cli import main

main()
