"""The routes for load balancers and Prometheus."""

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from .dependencies import service_of

router = APIRouter()


@router.get("/health")
async def health(request: Request) -> Response:
    """200 while the server takes work, and 503 with the reason when it does not."""
    service = service_of(request)
    if service.draining:
        return JSONResponse({"status": "shutting_down"}, 503)
    if service.models.card is None and not service.config.switch_by_request:
        return JSONResponse({"status": "no_model"}, 503)
    if not service.models.is_healthy:
        return JSONResponse({"status": "model_failed"}, 503)
    return JSONResponse({"status": "ok"})


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    return Response(service_of(request).metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
