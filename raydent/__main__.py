from raydent.cli import main

main()
