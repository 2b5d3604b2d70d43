"""Which trained models the hub serves, by its own client. A mirror may lack some.

As a program, it prints the first that is served, or nothing.
"""

import functools

from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError
from model_files import GRANITE_MOE, SMOL

TRAINED = (SMOL, GRANITE_MOE)


@functools.cache
def is_served(name):
    hub = HfApi()
    try:
        return bool(hub.list_repo_files(name, revision=hub.model_info(name).sha))
    except HfHubHTTPError as error:
        if error.response.status_code in (403, 404):
            return False
        raise


if __name__ == "__main__":
    print(next(filter(is_served, TRAINED), ""))
