import sys

from tools.reference.markdown import Undescribed
from tools.reference.pages import FOLDER, PAGES, render


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    try:
        for name in PAGES:
            (FOLDER / name).write_text(render(name))
    except Undescribed as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
