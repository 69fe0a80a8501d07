from dsml_flower.cli import main

main()
