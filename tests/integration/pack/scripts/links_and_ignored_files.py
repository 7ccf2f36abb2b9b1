def read_linked_package():
    import shop

    result = [shop.VALUE, open(shop.__path__[0] + "/rates.csv").read()]  # noqa: SIM115
