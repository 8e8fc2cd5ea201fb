from caml.cli.export import main

if __name__ == "__main__":
    main()
