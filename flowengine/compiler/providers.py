"""An entry of `providers`."""

import re

from flowengine.compiler.names import Names
from flowengine.compiler.plan import DeclaredProvider
from flowengine.compiler.values import Values
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse
from flowengine.spec.providers import ProviderSpec

_CLOUD_KEYS = {"region": ("bedrock", "vertex"), "project": ("vertex",)}


def compile_provider(
    node: YamlNode, values: Values, names: Names, key_names: Names
) -> DeclaredProvider | None:
    spec = parse(ProviderSpec, node, values.problems)
    if spec is None:
        return None
    key = values.template(spec.api_key, node / "api_key", key_names) if spec.api_key else None
    url = values.template(spec.base_url, node / "base_url", names) if spec.base_url else None
    if key and key.is_literal and len(key.source) >= 16:
        message = "a key written here goes into version control"
        hint = 'list its variable under `secrets`, and write "{{ secrets.NAME }}"'
        values.problems.warn((node / "api_key").key, message, hint)
    if url and url.is_literal and not re.match("https?://", url.source):
        hint = "begin it with `http://` or `https://`"
        values.problems.error(url.place, "this is not a URL", hint)
    headers = {
        name: values.template(text, node / "headers" / name, key_names)
        for name, text in spec.headers.items()
    }
    located = {}
    for name, apis in _CLOUD_KEYS.items():
        if text := getattr(spec, name):
            located[name] = values.template(text, node / name, names)
            if spec.api not in apis:
                hint = f"remove it, or use `api: {apis[0]}`"
                values.problems.error((node / name).key, f"`{spec.api}` takes no `{name}`", hint)
    return DeclaredProvider(spec.api, url, key, headers, spec.max_retries, **located)
