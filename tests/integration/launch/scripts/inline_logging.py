import io
import json
import logging
import tempfile


def log_to_filename():
    with tempfile.NamedTemporaryFile("r") as file:
        logging.basicConfig(filename=file.name, level=logging.DEBUG, format="%(message)s")
        logging.debug("audit record")
        print(json.dumps(file.read()))


def log_to_handler():
    stream = io.StringIO()
    logging.basicConfig(handlers=[logging.StreamHandler(stream)], format="%(message)s")
    logging.warning("audit record")
    print(json.dumps(stream.getvalue()))


def log_unless_configured():
    stream, logger = io.StringIO(), logging.getLogger("audit")
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler(stream))
    logger.warning("audit record")
    print(json.dumps(stream.getvalue()))
