import inspect

import advisor


def test_every_public_signature_can_be_read():
    """Configuration tools and mocks do so, which evaluates the annotations."""
    public = (getattr(advisor, name) for name in advisor.__all__)
    assert all(inspect.signature(each) for each in public if _has_signature(each))


def _has_signature(each):
    return inspect.isfunction(each) or (inspect.isclass(each) and not issubclass(each, Exception))
