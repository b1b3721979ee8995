"""Puts the HTTP application together."""

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException

from exl_antislop import AntislopError

from ..service import Service
from . import (
    admin_routes,
    anthropic,
    embeddings,
    kobold,
    model_routes,
    monitoring_routes,
    page_routes,
    websocket_route,
    workbench_routes,
)
from .completions import routes as completions
from .errors import handle_exception
from .games import routes as game_routes
from .guard import Guard
from .responses import routes as responses
from .responses.store import ResponseStore


def create_app(service: Service) -> FastAPI:
    """The application for one service."""
    app = FastAPI(openapi_url=None)  # its documentation pages load from a CDN
    app.state.service = service
    app.state.kobold_requests = kobold.RunningRequests()
    app.state.responses = ResponseStore()
    api = (
        completions,
        responses,
        anthropic,
        embeddings,
        kobold,
        admin_routes,
        model_routes,
        monitoring_routes,
        websocket_route,
    )
    for module in (*api, page_routes, workbench_routes):
        app.include_router(module.router)
    if service.game_options:
        app.include_router(game_routes.router)
    for kind in (AntislopError, HTTPException, Exception):
        app.add_exception_handler(kind, handle_exception)
    app.add_middleware(Guard, config=service.config)
    origins = [origin.rstrip("/").lower() for origin in service.config.allow_origin]
    app.add_middleware(
        CORSMiddleware,
        allow_origins=origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["x-antislop-warnings"],
    )
    return app
