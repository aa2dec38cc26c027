from unscored import no_inference  # noqa: F401
