"""No file makes GDAL reach the network. Each names a server of the test's own, on loopback."""

import json
import os
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.cli.conftest import in_empty_folder
from tests.cli.helpers import COMMAND
from tests.io.helpers import noise
from tests.io.test_geotiff import geotiff

__all__ = ["in_empty_folder"]

SERVICE = """<GDAL_WMS><Service name="TMS"><ServerUrl>URL/${z}/${x}/${y}.png</ServerUrl></Service>
<DataWindow><UpperLeftX>0</UpperLeftX><UpperLeftY>8</UpperLeftY><LowerRightX>8</LowerRightX>
<LowerRightY>0</LowerRightY><TileLevel>0</TileLevel><SizeX>8</SizeX><SizeY>8</SizeY></DataWindow>
<BandsCount>1</BandsCount></GDAL_WMS>"""
HALVED = '<SrcRect xOff="0" yOff="0" xSize="16" ySize="16"/>'
HALVED += '<DstRect xOff="0" yOff="0" xSize="8" ySize="8"/>'
OVERVIEWS = """<PAMDataset><Metadata domain="OVERVIEWS">
<MDI key="OVERVIEW_FILE">/vsicurl_streaming/URL/o.tif</MDI></Metadata></PAMDataset>"""
ENVI = "ENVI\nsamples = 8\nlines = 8\nbands = 1\ndata type = 1\ninterleave = bsq\n"


def vrt(name, more="", top=""):
    source = f'<SimpleSource><SourceFilename relativeToVRT="0">{name}</SourceFilename>{more}'
    band = f'<VRTRasterBand dataType="Byte" band="1">{source}</SimpleSource></VRTRasterBand>'
    return f'<VRTDataset rasterXSize="8" rasterYSize="8">{top}{band}</VRTDataset>'


REMOTE = vrt("/vsicurl_streaming/URL/a.tif")
AS_MASK = REMOTE.replace('"8"', '"16"').replace(
    "<VRTRasterBand", '<Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata><VRTRasterBand'
)
WARPED = """<VRTDataset rasterXSize="8" rasterYSize="8" subClass="VRTWarpedDataset">
<VRTRasterBand dataType="Byte" band="1" subClass="VRTWarpedRasterBand"/><GDALWarpOptions>
<SourceDataset relativeToVRT="1">local.tif</SourceDataset><Transformer><GenImgProjTransformer>
<ReprojectTransformer><ReprojectionTransformer><SourceSRS>URL/crs</SourceSRS>
<TargetSRS>EPSG:4326</TargetSRS></ReprojectionTransformer></ReprojectTransformer>
</GenImgProjTransformer></Transformer></GDALWarpOptions></VRTDataset>"""
NEW_YORK = "".join(
    f"<{end}GeoTransform>-74,0.1,0,41,0,-0.1</{end}GeoTransform>" for end in ("Src", "Dst")
)
POINTS = """<PAMDataset><SRS>URL/crs</SRS><GCPList Projection="URL/crs">
<GCP Pixel="0" Line="0" X="1" Y="1"/></GCPList></PAMDataset>"""
# The first file of each case is the input. Beside them lies local.tif.
REFUSED = {
    "curl": {"a.vrt": vrt("/vsicurl/URL/a.tif")},
    "streaming": {"a.vrt": REMOTE},
    "url": {"a.vrt": vrt("URL/a.tif")},
    "archive": {"a.vrt": vrt("/vsizip//vsicurl/URL/a.zip/a.tif")},
    "opendap": {"a.vrt": vrt('NETCDF:"URL/a.nc":v')},
    "case": {"a.vrt": REMOTE.replace("SourceFilename", "SOURCEFILENAME")},
    "attribute": {
        "a.vrt": vrt("local.tif").replace("<SimpleSource", '<SimpleSource SourceFilename="URL/a"')
    },
    "inline": {"a.vrt": vrt(SERVICE.replace("<", "&lt;"))},
    "nested": {"a.vrt": vrt("b.vrt"), "b.vrt": REMOTE},
    "service": {"a.vrt": vrt("b.xml"), "b.xml": SERVICE},
    "disguise": {"a.vrt": vrt("b.dat"), "b.dat": SERVICE, "b.hdr": ENVI},
    "overview": {"a.vrt": vrt("local.tif", HALVED), "local.tif.ovr": SERVICE},
    "aux": {"a.vrt": vrt("local.tif", HALVED), "local.tif.aux.xml": OVERVIEWS},
    "warped": {"a.vrt": WARPED},
    "mask": {"local.tif": None, "local.tif.msk": AS_MASK},
}
READ = {
    "points": {"local.tif": None, "local.tif.aux.xml": POINTS},
    "datum": {
        "a.vrt": WARPED.replace("URL/crs", "EPSG:4267").replace("<Reproj", NEW_YORK + "<Reproj", 1)
    },
    "plain": {"a.vrt": vrt("local.tif")},
}
# With GDAL's drivers all loaded, as on a worker that has used it before.
LOADED = "import rasterio\nwith rasterio.Env(): pass\nfrom fcmseg.cli import main\nmain()"


def environment(url):
    """Without a proxy, which would hide the requests, and with PROJ's grids on the server."""
    direct = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    grids = {"PROJ_NETWORK": "ON", "PROJ_NETWORK_ENDPOINT": f"{url}/datum"}
    return direct | grids | {"PROJ_USER_WRITABLE_DIRECTORY": str(Path.cwd())}


@pytest.fixture
def server():
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            requests.append(self.request.recv(4096))
            self.request.sendall(b"HTTP/1.0 404 Not Found\r\n\r\n")

    requests = []
    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{listening.server_address[1]}", requests
        listening.shutdown()


def lay_out(cases, url):
    """Write each case in a folder of its own, and return the inputs."""
    for case, files in cases.items():
        folder = Path(case).absolute()
        folder.mkdir()
        geotiff(folder / "local.tif", noise(1, 16, 16))
        for name, text in files.items():
            for other in {"local.tif", *files} if text else ():
                text = text.replace(f">{other}<", f">{folder / other}<")
            if text:
                (folder / name).write_text(text.replace("URL", url))
    return [f"{case}/{next(iter(files))}" for case, files in cases.items()]


def test_gdal_alone_would_reach_the_server_in_every_case(server):
    """Otherwise the next test could not fail."""
    url, requests = server
    script = """
import sys, rasterio
for name in sys.argv[1:]:
    try:
        with rasterio.open(name) as file:
            file.read(masked=True)
    except Exception:
        pass
"""
    paths = [lay_out({case: files}, f"{url}/{case}")[0] for case, files in (REFUSED | READ).items()]
    subprocess.run(
        [sys.executable, "-c", script, *paths],
        env=environment(url),
        capture_output=True,
        check=True,
    )
    reached = {request.split(b"/")[1].decode() for request in requests}
    # Only some builds of the netCDF library have OPeNDAP.
    assert reached >= {*REFUSED, "datum"} - {"opendap"}


@pytest.mark.parametrize(
    "command", [COMMAND, [sys.executable, "-c", LOADED]], ids=["fresh", "loaded"]
)
def test_no_file_reaches_the_server(server, command):
    url, requests = server
    gml = geotiff(Path("gml.jp2"), noise(1, 16, 16), driver="JP2OpenJPEG", geojp2=False)
    crs = b"urn:ogc:def:crs:EPSG::32618"
    assert crs in gml.read_bytes()
    gml.write_bytes(gml.read_bytes().replace(crs, url.encode().ljust(len(crs), b"/")))
    arguments = "segment", "-c", "2", "--json", gml, *lay_out(REFUSED | READ, url)
    run = subprocess.run(
        [*command, *arguments], env=environment(url), capture_output=True, check=False
    )
    errors = {
        each["input"].split("/")[0]: each.get("error")
        for each in map(json.loads, run.stdout.splitlines())
    }
    assert requests == []
    assert [case for case in REFUSED if "never the network" not in errors[case]] == []
    assert errors["plain"] is errors["datum"] is errors["gml.jp2"] is None
