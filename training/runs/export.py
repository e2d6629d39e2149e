FORMATS = ()


def export(): ...
