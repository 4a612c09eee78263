"""The page's HTTP interface."""

import re
import secrets
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any

import fastapi
import msgspec
from fastapi import APIRouter, Body, Depends, Header, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from pilotage.ground.export.formats import WRITERS
from pilotage.ground.export.summary import FlightSummary
from pilotage.ground.live import tiles
from pilotage.ground.live.endpoint import MavlinkEndpoint
from pilotage.ground.live.library import FlightLibrary, PastFlight
from pilotage.ground.live.playback import Playback
from pilotage.ground.live.video import VideoReceiver
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.geodesy import LatLon

_LIVE = "live"
_MAX_ENTRIES_PER_RESPONSE = 20_000
_MAX_BODY_BYTES = 4096
_FRAME_TIMEOUT_S = 1.0
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Services:
    site: Site
    endpoint: MavlinkEndpoint
    video: VideoReceiver
    library: FlightLibrary
    tile_renderer: tiles.TileRenderer
    host: str
    token: str
    is_loopback: bool
    run_id: str  # changes when the station restarts


def _get_services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


_Services = Annotated[Services, Depends(_get_services)]
_Time = Annotated[float, Query(allow_inf_nan=False)]
_TileIndex = Annotated[int, fastapi.Path(ge=0, lt=2**tiles.MAX_ZOOM)]


def _require_token(services: _Services, authorization: Annotated[str, Header()] = "") -> None:
    if not secrets.compare_digest(authorization.encode(), f"Bearer {services.token}".encode()):
        message = "Commands need the token: open the address that `pilotage ground` printed."
        raise HTTPException(HTTPStatus.UNAUTHORIZED, message)


def _get_past_flight(services: _Services, flight_id: str) -> PastFlight:
    if flight := services.library.get_flight(flight_id):
        return flight
    raise HTTPException(HTTPStatus.NOT_FOUND, "There is no such flight.")


def _get_playback(flight: Annotated[PastFlight, Depends(_get_past_flight)]) -> Playback:
    if flight.playback:
        return flight.playback
    raise HTTPException(HTTPStatus.NOT_FOUND, "This flight has no frames.")


_Playback = Annotated[Playback, Depends(_get_playback)]
_queries = APIRouter(prefix="/api")
_commands = APIRouter(prefix="/api/commands", dependencies=[Depends(_require_token)])


def _make_json_response(content: Any) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json")


def _make_frame_response(frame: tuple[bytes, float] | None) -> Response:
    if frame is None:
        return Response(status_code=HTTPStatus.NO_CONTENT)
    return Response(frame[0], headers={"X-Frame-Time": repr(frame[1])}, media_type="image/jpeg")


@_queries.get("/site")
def describe_site(services: _Services) -> Response:
    return _make_json_response(
        {
            "name": services.site.directory.resolve().name,
            "bounds": services.tile_renderer.get_bounds(),
            "credits": services.site.credits,
            "zoom_range": (tiles.MIN_ZOOM, tiles.MAX_ZOOM),
            "run_id": services.run_id,
            "token": services.token if services.is_loopback else None,
            "default_flight": next(iter(services.library.opened), _LIVE),
        }
    )


@_queries.get("/tiles/{zoom}/{column}/{row}.jpg")
def render_tile(
    services: _Services,
    zoom: Annotated[int, fastapi.Path(ge=tiles.MIN_ZOOM, le=tiles.MAX_ZOOM)],
    column: _TileIndex,
    row: _TileIndex,
) -> Response:
    if max(column, row) >= 2**zoom:
        raise HTTPException(HTTPStatus.NOT_FOUND, "There is no such tile.")
    tile = services.tile_renderer.render_tile(zoom, column, row)
    return Response(
        tile, headers={"Cache-Control": "private, max-age=3600"}, media_type="image/jpeg"
    )


@_queries.get("/flights")
def list_flights(services: _Services) -> Response:
    names, live_path = services.library.list_flights(), services.endpoint.recorder.path
    return _make_json_response(
        [item for item in names.items() if not live_path or item[0] != live_path.stem]
    )


@_queries.get("/flights/{flight_id}/entries")
def list_entries(
    services: _Services, flight_id: str, start: Annotated[int, Query(ge=0)] = 0
) -> Response:
    """`start` counts within one `log_id`; a client that gets another one starts again from 0."""
    endpoint, live, has_frames = services.endpoint, None, False
    if flight_id == _LIVE:
        with endpoint.lock:
            flight, now_s = endpoint.recorder.flight, endpoint.clock()
            log, entries = flight.log, flight.log.entries
            live = {
                "now_s": now_s,
                "link": flight.health.compute_statistics(now_s),
                "in_view": flight.list_buildings_in_view(now_s),
                "storage_error": endpoint.recorder.storage_error,
                "hint": endpoint.describe_silence(),
            }
    else:
        past = _get_past_flight(services, flight_id)
        log, entries, has_frames = past.log, past.page_entries, past.playback is not None
    return _make_json_response(
        {
            "run_id": services.run_id,
            "log_id": f"{services.run_id}/{flight_id}/{log.name}",
            "name": log.name,
            "utc_offset_s": log.utc_offset_s,
            "warnings": log.warnings,
            "has_frames": has_frames,
            "live": live,
            "entries": entries[start : start + _MAX_ENTRIES_PER_RESPONSE],
            "has_more": len(entries) > start + _MAX_ENTRIES_PER_RESPONSE,
        }
    )


@_queries.get("/flights/{flight_id}/export.{suffix}")
def export_flight(services: _Services, flight_id: str, suffix: str) -> Response:
    if f".{suffix}" not in WRITERS:
        raise HTTPException(HTTPStatus.NOT_FOUND, "There is no such format.")
    if flight_id == _LIVE:
        log = services.endpoint.recorder.flight.log
    else:
        log = _get_past_flight(services, flight_id).log
    summary = FlightSummary(replace(log, entries=list(log.entries)), services.site)
    with tempfile.TemporaryDirectory() as directory:
        WRITERS[f".{suffix}"](summary, path := Path(directory, "export"))
        return Response(path.read_bytes(), media_type="application/octet-stream")


@_queries.get("/video")
def wait_for_live_frame(services: _Services, after: _Time = 0.0) -> Response:
    """A frame other than the one stamped `after`. Without `after`, the next one to arrive."""
    frames = services.video.frames
    frame = frames.value
    if frame is None or after in (0.0, frame.utc_s):
        frame = frames.wait_for_newer(frame, _FRAME_TIMEOUT_S)
    return _make_frame_response((frame.jpeg, frame.utc_s) if frame else None)


@_queries.get("/flights/{flight_id}/frame")
def render_past_frame(playback: _Playback, time_s: _Time) -> Response:
    return _make_frame_response(playback.render_frame(time_s))


@_queries.get("/flights/{flight_id}/point")
def geolocate_pixel(
    playback: _Playback,
    time_s: _Time,
    x: Annotated[float, Query(ge=0, le=1)],
    y: Annotated[float, Query(ge=0, le=1)],
) -> Response:
    return _make_json_response(playback.geolocate(time_s, x, y))


@_commands.post("/mark", status_code=HTTPStatus.NO_CONTENT)
def mark_point(
    services: _Services,
    x: Annotated[float, Body(ge=0, le=1)],
    y: Annotated[float, Body(ge=0, le=1)],
    time_s: Annotated[float, Body(ge=0, le=1e11)],
) -> None:
    services.endpoint.mark_point(x, y, time_s)


@_commands.post("/launch-point", status_code=HTTPStatus.NO_CONTENT)
def set_launch_point(
    services: _Services,
    lat: Annotated[float, Body(ge=-90, le=90)],
    lon: Annotated[float, Body(ge=-180, le=180)],
) -> None:
    services.endpoint.set_launch_point(LatLon(lat, lon))


async def _guard_request(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    # Another site's page could otherwise read the flight by pointing its own name at this address.
    hosts = rf"(localhost|[\d.]+|{re.escape(_get_services(request).host)})(:\d+)?"
    if not re.fullmatch(hosts, request.headers.get("Host", "")):
        return Response("Open the page by its IP address.", HTTPStatus.FORBIDDEN)
    body_bytes = int(request.headers.get("Content-Length", 0))
    if body_bytes > _MAX_BODY_BYTES or "Transfer-Encoding" in request.headers:
        return Response(status_code=HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    response = await call_next(request)
    response.headers.setdefault("Cache-Control", "no-store")
    response.headers.update(_SECURITY_HEADERS)
    return response


def _report_error(_request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, HTTPStatus.CONFLICT)


def _report_invalid_request(_request: Request, _error: Exception) -> Response:
    return JSONResponse(
        {"detail": "A parameter is missing or out of range."}, HTTPStatus.BAD_REQUEST
    )


def create_app(services: Services) -> fastapi.FastAPI:
    app = fastapi.FastAPI(openapi_url=None)
    app.state.services = services
    app.middleware("http")(_guard_request)
    app.add_exception_handler(PilotageError, _report_error)
    app.add_exception_handler(OSError, _report_error)
    app.add_exception_handler(fastapi.exceptions.RequestValidationError, _report_invalid_request)
    app.include_router(_queries)
    app.include_router(_commands)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app
