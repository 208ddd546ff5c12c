from phototype.serve import accounts
from phototype.serve.database import Database
from phototype.serve.settings import ServeSettings

MIGRATIONS = [
    accounts.SCHEMA
    + """
    CREATE TABLE cases (
        id TEXT PRIMARY KEY, node TEXT NOT NULL REFERENCES accounts, revision INT, person TEXT, created REAL,
        kind TEXT, phototype TEXT, health TEXT, environment TEXT, shared INT, kept INT, asked INT, rating INT,
        entropy REAL, answers TEXT, labels TEXT, changed REAL);
    CREATE INDEX cases_by_person ON cases (person);
    CREATE TABLE photos (id TEXT PRIMARY KEY REFERENCES cases ON DELETE CASCADE, jpeg BLOB);
    CREATE TABLE reviews (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL REFERENCES cases ON DELETE CASCADE,
        clinician TEXT, at REAL, labels TEXT, text TEXT);
    CREATE INDEX reviews_by_case ON reviews (id);
    -- So that a message still on its way can't bring a deleted case back.
    CREATE TABLE deleted (id TEXT, node TEXT, PRIMARY KEY (id, node));
    CREATE TABLE nodes (id TEXT PRIMARY KEY REFERENCES accounts, seen REAL, heartbeat TEXT);
    CREATE TABLE versions (
        name TEXT, version INT, digest TEXT, kind TEXT, classes TEXT, state TEXT, created REAL, note TEXT,
        figures TEXT, comparison TEXT, PRIMARY KEY (name, version));
    CREATE UNIQUE INDEX one_published ON versions (name) WHERE state = 'published';
    CREATE TABLE jobs (id INTEGER PRIMARY KEY, name TEXT, kind TEXT, state TEXT, started REAL, note TEXT)
    """
]


def open_database(settings: ServeSettings) -> Database:
    return Database(settings.state / "cloud" / "cloud.sqlite", MIGRATIONS)
