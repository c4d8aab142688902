from cnnviz_cli.main import main

main()
