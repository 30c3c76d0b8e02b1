"""The conversion webhook, through which the API server serves v1beta1. It needs no state, so it answers at once."""

import msgspec
from aiohttp import web

from vez.api import crds, v1beta1
from vez.api.model import Model
from vez.api.patches import Json

PATH = crds.CONVERSION_PATH
MAX_BODY_BYTES = 32 * 2**20  # One call may bring several objects.


class _ConversionRequest(Model):
    uid: str
    objects: list[Json]
    desired: str = msgspec.field(name="desiredAPIVersion")


class _ConversionReview(Model):
    request: _ConversionRequest


_decode = msgspec.json.Decoder(_ConversionReview).decode


def add_route(app: web.Application) -> None:
    app.router.add_post(PATH, _handle)


async def _handle(call: web.Request) -> web.Response:
    if call.content_length is None or call.content_length >= call.client_max_size:
        call = call.clone(client_max_size=MAX_BODY_BYTES)  # Only if needed, since each write brings a conversion.
    try:
        request = _decode(await call.read()).request
    except (ValueError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"not a ConversionReview: {error}") from None
    response: Json = {"uid": request.uid, "result": {"status": "Success"}, "convertedObjects": request.objects}
    try:
        for obj in request.objects:
            v1beta1.convert(obj, request.desired)
    except (ValueError, RecursionError) as error:
        response = {"uid": request.uid, "result": {"status": "Failure", "message": str(error)}}
    review = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": response}
    return web.Response(body=msgspec.json.encode(review), content_type="application/json")
