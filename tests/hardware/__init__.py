from tests.support import sharing


def load_tests(loader, _, pattern):
    return sharing.tests_of(__file__, loader, pattern)
