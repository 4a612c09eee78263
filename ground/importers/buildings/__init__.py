"""Buildings from GIS layers, tables, KML and OpenStreetMap."""

from pilotage.ground.importers.buildings.reader import BuildingRecord as BuildingRecord
from pilotage.ground.importers.buildings.reader import read_buildings as read_buildings
