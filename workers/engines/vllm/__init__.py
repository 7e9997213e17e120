"""The vLLM engine. Only `compat` imports vLLM, so a module that does not use `compat` can be imported without it."""
