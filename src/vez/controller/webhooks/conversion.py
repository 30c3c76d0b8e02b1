"""The conversion webhook, through which the API server serves v1beta1. It needs no state, so it answers at once."""

import asyncio
import contextlib

import msgspec
from aiohttp import web

from vez import kube
from vez.api import crds, kinds, names, v1beta1
from vez.api.meta import ObjectMeta
from vez.api.model import Model
from vez.controller.patches import Json

PATH = crds.CONVERSION_PATH
MAX_BODY_BYTES = 32 * 2**20  # One call may bring several objects.

_PLURALS = (
    *(kind.plural for kind in kinds.KUEUE_KINDS),
    "multikueueclusters",
    "multikueueconfigs",
    "provisioningrequestconfigs",
)
"""All of Kueue's CRDs. They are read by name, since a cluster's whole list can run to many megabytes."""


class _Request(Model):
    uid: str
    objects: list[Json]
    desired: str = msgspec.field(name="desiredAPIVersion")


class _Review(Model):
    request: _Request


class _DefinitionSpec(Model):
    conversion: Json = msgspec.field(default_factory=dict)


class _Definition(Model):
    metadata: ObjectMeta
    spec: _DefinitionSpec


_decode = msgspec.json.Decoder(_Review).decode


def add_route(app: web.Application) -> None:
    app.router.add_post(PATH, _handle)


async def _handle(call: web.Request) -> web.Response:
    try:
        request = _decode(await call.clone(client_max_size=MAX_BODY_BYTES).read()).request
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


async def point_at(client: kube.Client, client_config: Json) -> None:
    """Send here the conversions of those CRDs that ask for it. `client_config` has no path.

    One that points here already is not written, since a write makes the API server drop its watches of that kind.
    """
    wanted = crds.conversion(client_config)
    await asyncio.gather(*(_point(client, f"{plural}.{names.GROUP}", wanted) for plural in _PLURALS))


async def _point(client: kube.Client, name: str, wanted: Json) -> None:
    while True:
        try:
            found = await client.get(kinds.CRD, None, name, into=_Definition)
        except kube.NotFound:
            return
        if found.metadata.annotations.get(crds.CONVERSION_ANNOTATION) != "true" or found.spec.conversion == wanted:
            return
        # On this version only: a handover may be giving the CRD back to Kueue.
        changes = {"/metadata/resourceVersion": found.metadata.resource_version, "/spec/conversion": wanted}
        patch = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
        with contextlib.suppress(kube.Conflict):
            await client.json_patch(kinds.CRD, None, name, patch)
            return
