from tests.vision.backbones import backbone  # noqa: F401
