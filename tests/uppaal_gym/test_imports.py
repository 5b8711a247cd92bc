from tests.environments import python


def test_import_and_help_load_no_heavy_dependency():
    script = (
        "import sys, uppaal_gym.cli; assert uppaal_gym.cli.main(['--help']) == 0;"
        "print({'numba', 'scipy', 'matplotlib', 'stormvogel', 'torch'} & set(sys.modules))"
    )
    assert python("-c", script).splitlines()[-1] == "set()"
