"""The `browser` and `page` fixtures."""

from tests.support.browser import browser, page  # noqa: F401
