"""Finding the LangChain model that a `switch_model` names."""

from functools import cache
from typing import Any

from langchain.chat_models import base, init_chat_model

from metamesh.integrations import azure
from metamesh.integrations.switches import Lookup

# Fields that hold the model's name, or what LangChain derived from it.
_OF_THE_MODEL = {"model", "model_name", "model_id", "profile"}


def lookup() -> Lookup:
    load = cache(init_chat_model)
    return lambda name, own: _of_same_provider(name, own) or load(name)


def _of_same_provider(name: str, own: Any) -> Any:
    """A model of the agent's own provider, or with none named, goes to the same URL with the same key."""
    # LangChain has no public way to learn which class a name stands for without building one.
    classes: dict[Any, Any] = {
        (each.__module__.partition(".")[0], each.__name__): each for each in type(own).__mro__
    }
    own_providers = {
        provider: own_class
        for provider, (module, class_name, _) in base._BUILTIN_PROVIDERS.items()
        if (own_class := classes.get((module.partition(".")[0], class_name)))
    }
    # LangChain takes `gpt-4.1` for OpenAI's, but on Azure it is the name of a deployment.
    if "azure_openai" in own_providers and ":" not in name:
        name = f"azure_openai:{name}"
    try:
        name, provider = base._parse_model(name, None)
    except ValueError:
        provider = next(iter(own_providers), "")
    if provider not in own_providers:
        return None
    fields = own_providers[provider].model_fields
    kept = own.model_fields_set.intersection(fields) - _OF_THE_MODEL
    values = {each: getattr(own, each) for each in kept}
    for root, chat in [("root_client", "client"), ("root_async_client", "async_client")]:
        if (sdk := azure.for_model(values.get(root), name)) is not values.get(root):
            values |= {root: sdk, chat: sdk.chat.completions}
    if values.get("deployment_name"):
        values["deployment_name"] = name
    return own_providers[provider](
        model=name, **{fields[each].alias or each: values[each] for each in values}
    )
