from caml.cli.edit import main

if __name__ == "__main__":
    main()
