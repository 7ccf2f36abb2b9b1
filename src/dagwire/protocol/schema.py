"""The message classes that make up the protocol's schema."""

from dagwire.protocol import data, message, objects, outcomes, parsing, requests, startup


def get_message_types() -> dict[str, type[message.Message]]:
    """Return every concrete message class, by name."""
    modules = (data, message, objects, outcomes, parsing, requests, startup)
    classes = {cls for module in modules for cls in vars(module).values() if isinstance(cls, type)}
    concrete_types = (cls for cls in classes if issubclass(cls, message.Message) and not cls.__subclasses__())
    return {cls.__name__: cls for cls in sorted(concrete_types, key=lambda cls: cls.__name__)}
