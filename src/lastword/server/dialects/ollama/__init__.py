"""Ollama's API."""

from fastapi import APIRouter

from lastword.server.dialects.ollama import embeddings, models, routes

router = APIRouter()
for _module in (routes, embeddings, models):
    router.include_router(_module.router)
