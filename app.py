"""DAGFormer Lab. Run `python app.py --help` for the options."""

from dagformer.ui.cli import main

if __name__ == "__main__":
    main()
