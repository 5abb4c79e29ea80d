"""The OpenAPI and AsyncAPI documents, made from the models, and a page to read them on."""
