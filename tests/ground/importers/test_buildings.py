"""Building lists in each format, as GIS programs, editors and spreadsheets write them."""

import bz2
import csv
import json
import zipfile
from contextlib import suppress

import numpy as np
import osmium
import pyogrio.raw
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from pilotage.ground.importers.area import Area
from pilotage.ground.importers.buildings import read_buildings
from pilotage.onboard.errors import PilotageError

POINT = {"type": "Point", "coordinates": [1, 2]}
OSM_NODES = """<node id="1" lat="60.2" lon="24.9"/><node id="2" lat="60.2" lon="24.9005"/>
<node id="3" lat="60.2003" lon="24.9005"/>
<node id="4" lat="60.2005" lon="24.9"><tag k="building" v="hut"/><tag k="name:sv" v="Koja"/></node>
"""
OSM_WAYS = """<way id="7"><nd ref="1"/><nd ref="2"/><nd ref="3"/><nd ref="1"/>
<tag k="building" v="yes"/><tag k="name" v="Kirjasto"/><tag k="name:en" v="Library"/>
<tag k="building:levels" v="5"/></way><way id="8"><nd ref="1"/><nd ref="3"/><nd ref="4"/></way>
<way id="9"><nd ref="1"/><nd ref="4"/></way>
<relation id="9"><member type="way" ref="8" role="outer"/><member type="way" ref="9" role="outer"/>
<tag k="type" v="multipolygon"/><tag k="building" v="yes"/><tag k="name" v="Torni"/>
<tag k="height" v="100 ft"/></relation>
"""
OSM = f'<osm version="0.6">{OSM_NODES}{OSM_WAYS}</osm>'
OSM_EXPECTED = {"w7": ("Library", 3, 16), "r9": ("Torni", 3, 30.48), "n4": ("Koja", 1, None)}
KML = """<kml xmlns="http://www.opengis.net/kml/2.2"><Document xsi:schemaLocation="a b"><Folder>
<Placemark id="h"><name> Hall &amp; Co </name><ExtendedData><Data name="Height_m"><value>12</value>
</Data></ExtendedData><Polygon><outerBoundaryIs><LinearRing><coordinates>
24.9,60.2,0 24.901, 60.2,0 24.901,60.201,0 24.9,60.2,0</coordinates></LinearRing></outerBoundaryIs>
</Polygon></Placemark><Placemark><name>Path</name><LineString><coordinates>1,2 3,4</coordinates>
</LineString></Placemark><Placemark><name>Hut</name><Point><coordinates>25,60</coordinates></Point>
</Placemark></Folder></Document></kml>"""
NAMES = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=20)


@pytest.fixture(scope="module")
def write_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")

    def write(name, content):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return directory / name

    return write


def format_geojson(*features, **members):
    features = [{"type": "Feature", "geometry": POINT, **feature} for feature in features]
    return json.dumps({"type": "FeatureCollection", "features": features, **members})


def summarize_buildings(path):
    return {b.id: (b.name, len(b.lat_lon), b.height_m) for b in read_buildings(path, "en")}


@pytest.mark.parametrize(
    "text",
    [
        "id,name,lat,lon\na,Töölö,60.5,24.25\n",
        "\ufeffID;Name;Latitude;Longitude\r\na;Töölö;60,5;24,25\r\n;;;\r\n",
        "Campus buildings\n\nlon\tlat\tname\tid\n24.25\t60.5\tTöölö\ta\n\n",
        'id, name, lat, lng, notes\n a , "Töölö", 60.5, 24.25, x',
        "id,name,lat,lon\na,Töölö,60.5,24.25\na,Töölö,60.5,24.25\n" + ",,,\n" * 210_000,
    ],
    ids=range(5),
)
def test_csv_dialects_and_encodings_are_read(write_file, text):
    (building,) = read_buildings(write_file("b.csv", text))
    assert (building.id, building.name) == ("a", "Töölö")
    assert building.lat_lon.tolist() == [[60.5, 24.25]]


@given(
    st.lists(st.tuples(NAMES, st.floats(-90, 90)), min_size=1, max_size=4), st.sampled_from(",;\t")
)
def test_csv_round_trip(write_file, rows, separator):
    path = write_file("b.csv", "")
    with path.open("w", newline="", encoding="utf-8") as file:
        records = [(index, name, lat, 1) for index, (name, lat) in enumerate(rows)]
        csv.writer(file, delimiter=separator).writerows([("id", "name", "lat", "lon"), *records])
    assert [(b.name, b.lat_lon[0, 0]) for b in read_buildings(path)] == rows


def test_repeated_names_get_distinct_ids(write_file):
    path = write_file("b.csv", "name,lat,lon\nShed,1,1\nShed,1,2\nShed-2,1,3\n")
    assert [building.id for building in read_buildings(path)] == ["Shed", "Shed-2", "Shed-2-2"]


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        (
            [{"id": "B7", "_id": "x", "name": "a", "Name": ""}, {"id": "B8"}],
            {"B7": "a", "B8": "B8"},
        ),
        ([{"Id": 0, "name": "a"}, {"Id": 0, "name": "b"}], {"feature-1": "a", "feature-2": "b"}),
        (
            [{"ID": 0, "NAME": "a"}, {"ID": 0, "NAME": "b"}, {"ID": 5, "NAME": "c"}],
            {"feature-1": "a", "feature-2": "b", "5": "c"},
        ),
        ([{"id": 12}, {"id": 14}, {"id": None}], {"12": "12", "14": "14"}),
        ([{"@id": "way/1", "name": "2020-01-01"}, {"@id": "way/2"}], {"way/1": "2020-01-01"}),
        (
            [
                {"osm_way_id": "1", "building": "yes", "other_tags": '"name:en"=>"A \\"B\\""'},
                {"osm_way_id": "2", "building": "yes", "name": None},
                {"osm_id": "3", "building": None, "name": "Park"},
            ],
            {"1": 'A "B"'},
        ),
        ([{"id": "x", "tags": {"name": "a", "building": "yes"}}], {"x": "a"}),
        ([{"id": "a" * 32, "names": {"primary": "a"}}, {"id": "b" * 32}], {"a" * 32: "a"}),
    ],
)
def test_ids_and_names_are_read_from_gis_exports(write_file, properties, expected):
    path = write_file("b.geojson", format_geojson(*({"properties": p} for p in properties)))
    assert {b.id: b.name for b in read_buildings(path)} == expected


def test_geojson_in_a_projected_crs_is_reprojected(write_file):
    feature = {
        "id": 7,
        "geometry": {"type": "Point", "coordinates": [500_000, 0]},
        "properties": {"NAME": "A", "Height (ft)": 100},
    }
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32631"}}
    (building,) = read_buildings(write_file("b.geojson", format_geojson(feature, crs=crs)))
    assert (building.id, building.name, building.height_m) == ("7", "A", 30.48)
    assert building.lat_lon[0] == pytest.approx([0, 3])


def test_outline_split_at_the_antimeridian_is_one_building(write_file):
    halves = shapely.MultiPolygon(
        [shapely.box(179.999, 0, 180, 1), shapely.box(-180, 0, -179.999, 1)]
    )
    feature = {"geometry": halves.__geo_interface__, "properties": {"name": "A"}}
    path = write_file("b.geojson", format_geojson(feature, {"properties": {"name": "Far"}}))
    (building,) = read_buildings(path, area=Area(-1, 179.99, 2, -179.99))
    assert np.abs(building.lat_lon[:, 1]) == pytest.approx([179.999] * 4)


@pytest.mark.parametrize("name", ["b.shp", "b.gpkg", "b.fgb", "b.geojsonl"])
def test_gis_layer_formats_are_read(tmp_path, name):
    geometry = shapely.to_wkb([shapely.box(500_000, 0, 500_020, 20)])
    columns = [np.array(["Töölö"], object), np.array([7]), np.array([12.5])]
    fields = ["NAME", "Id", "height"]
    pyogrio.raw.write(
        str(tmp_path / name), geometry, columns, fields, geometry_type="Polygon", crs="EPSG:32631"
    )
    assert summarize_buildings(tmp_path / name) == {"7": ("Töölö", 4, 12.5)}
    assert read_buildings(tmp_path / name)[0].lat_lon.min(axis=0) == pytest.approx([0, 3], abs=1e-6)


def test_kml_and_kmz_are_read(write_file):
    with zipfile.ZipFile(kmz := write_file("b.kmz", ""), "w") as archive:
        archive.writestr("files/DOC.KML", '\n<?xml version="1.0"?>' + KML)
    expected = {"h": ("Hall & Co", 3, 12), "placemark-3": ("Hut", 1, None)}
    for path in (write_file("b.KML", "\ufeff" + KML), kmz):
        assert summarize_buildings(path) == expected
        assert read_buildings(path)[0].lat_lon[-1].tolist() == [60.201, 24.901]


@pytest.mark.parametrize("sign", ["", "-"])
def test_osm_is_read_in_each_encoding(write_file, sign):
    text = OSM.replace(' id="', f' id="{sign}').replace('ref="', f'ref="{sign}')
    expected = {key[0] + sign + key[1:]: value for key, value in OSM_EXPECTED.items()}
    xml = write_file("b.osm", text)
    with osmium.SimpleWriter(pbf := xml.with_suffix(".osm.pbf"), overwrite=True) as writer:
        for item in osmium.FileProcessor(xml):
            writer.add(item)
    for path in (xml, pbf, write_file("b.osm.bz2", bz2.compress(text.encode()))):
        assert summarize_buildings(path) == expected


def test_each_overpass_output_format_is_read(write_file, caplog):
    ways_first = write_file("b.osm", f"<osm>{OSM_WAYS}{OSM_NODES}</osm>")
    assert summarize_buildings(ways_first) == OSM_EXPECTED
    tags = '<tag k="building" v="yes"/><tag k="name" v="A"/>'
    ring = "".join(f'<nd lat="{y}" lon="{x}"/>' for y, x in ((1, 1), (1, 2), (2, 2), (1, 1)))
    text = f"""<osm><way id="1"><bounds/>{ring}{tags}</way>
    <way id="2"><center lat="1" lon="1"/><nd ref="5"/><nd ref="6"/>{tags}</way>
    <relation id="3"><member type="way" ref="8" role="outer">{ring}</member>{tags}</relation>
    <way id="4" action="delete">{ring}{tags}</way><way id="5"><nd ref="5"/>{tags}</way></osm>"""
    counts = {b.id: len(b.lat_lon) for b in read_buildings(write_file("b.osm", text))}
    assert counts == {"w1": 3, "w2": 1, "r3": 3}
    assert "1 named buildings, which are left out: w5" in caplog.text
    node = {"type": "node", "id": 1, "lat": 1, "lon": 2, "tags": {"building": "hut", "name": "A"}}
    path = write_file("b.json", json.dumps({"elements": [node]}))
    assert summarize_buildings(path) == {"n1": ("A", 1, None)}


def test_real_openstreetmap_files_are_read(data_directory):
    helsinki = read_buildings(data_directory / "osm" / "Helsinki.osm.pbf", "sv")
    assert len(helsinki) > 50
    assert any(building.height_m and len(building.lat_lon) > 3 for building in helsinki)
    campus = data_directory / "osm" / "nycu_guangfu.geojson"
    assert any("Library" in building.name for building in read_buildings(campus, "en"))
    assert any("館" in b.name and len(b.lat_lon) > 3 for b in read_buildings(campus))


def test_control_characters_are_removed_from_names(write_file):
    path = write_file("padded.csv", "name,lat,lon\nTown\thall\x1f\x7f,1,2\n")
    assert [building.name for building in read_buildings(path)] == ["Town hall"]


BAD_FILES = [
    ("b.csv", "id,name,lat\na,A,1\n", "lacks lon"),
    ("b.csv", "id,name,lat,lon\na,A,north,1\n", "line 2: lat is 'north'"),
    ("b.csv", "id,name,lat,lon\na,A,n/a,1\n", "line 2: lat is 'n/a'"),
    ("b.csv", "id,name,lat,lon\na,A,1,1\na,B,2,2\n", "line 3: the id 'a' is used twice"),
    ("b.csv", "id,name,lat,lon\na,A,1,5,2,5\n", "6 values for 4 columns"),
    ("b.csv", "id,name,lat,lon\n", "no building"),
    ("b.csv", "name,lat,lon\n" + "A,1,1\n" * 201_000, "limit of 200,000 rows"),
    ("b.csv", "," * 200_000, "line over the limit"),
    ("b.csv", "name,lat,lon\nTöölö,1,1\n".encode("latin-1"), "not UTF-8"),
    ("b.geojson", '{"type": "FeatureColl', "not a valid .geojson"),
    ("b.geojson", format_geojson({"geometry": POINT | {"coordinates": [5e5, 4e6]}}), "in degrees"),
    ("b.geojson", format_geojson({"properties": {"label": "A"}}), "no building has a `name`"),
    ("b.geojson", format_geojson({"x": 0}).replace("0", "[" * 2000 + "]" * 2000), "nested"),
    ("b.geojson", '"Feature"' * 200_001, "limit of 200,000 buildings"),
    ("b.geojson", format_geojson({"id": "A"}, {"type": "feature"}), "each feature needs"),
    ("b.kml", "<Placemark>" + "<a/>" * 250_000, "one object is over the limit"),
    ("b.dwg", "", "must be .geojson"),
    ("b.kml", "<kml>", "not valid KML"),
    ("b.kml", KML.replace("25,60", "x,60"), "placemark 3: expected"),
    ("b.kml", "<Folder>" * 5000, "nested over the limit"),
    ("b.kml", "<Placemark></Placemark>" * 200_001, "limit of 200,000 buildings"),
    ("b.kmz", "PK", "not valid KML"),
    ("b.osm", "<osm><no", "not a whole OpenStreetMap"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD_FILES, ids=[c[2] for c in BAD_FILES])
def test_bad_buildings_name_the_cause(write_file, name, content, cause):
    with pytest.raises(PilotageError, match=cause):
        read_buildings(write_file(name, content))


@pytest.mark.parametrize("suffix", [".kml", ".osm", ".geojson"])
@given(st.data())
def test_damaged_file_is_read_or_refused(write_file, suffix, choices):
    polygon = {"geometry": shapely.box(1, 2, 3, 4).__geo_interface__, "properties": {"name": "A"}}
    text = {".kml": KML, ".osm": OSM, ".geojson": format_geojson(polygon, {"id": "B"})}[suffix]
    start = choices.draw(st.integers(0, len(text)))
    patch = choices.draw(st.text('-09.,e"<>[]{} n', max_size=4))
    damaged = text[:start] + patch + text[start + choices.draw(st.integers(0, 9)) :]
    with suppress(PilotageError):
        buildings = read_buildings(write_file(f"fuzzed{suffix}", damaged))
        assert (np.abs(np.vstack([b.lat_lon for b in buildings])) <= [90, 180]).all()
