"""``python -m riskzoo_core``, the form that ``torchrun -m`` needs."""

from riskzoo_core.cli.app import main

if __name__ == "__main__":
    main()
