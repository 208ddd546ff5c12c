"""Users, clinicians and edge nodes, with their passwords and tokens stored only as hashes."""

import hashlib
import hmac
import secrets
import sqlite3
import time
from dataclasses import dataclass
from typing import Literal

from phototype.errors import PhototypeError
from phototype.serve.database import Database

Role = Literal["user", "clinician", "node"]

SCHEMA = """
CREATE TABLE accounts (
    id TEXT PRIMARY KEY, name TEXT NOT NULL COLLATE NOCASE, role TEXT NOT NULL, password TEXT, UNIQUE (name, role));
CREATE TABLE tokens (hash TEXT PRIMARY KEY, account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE, expires REAL);
"""
SESSION_SECONDS = 12 * 3600
MIN_PASSWORD = 8


@dataclass(frozen=True)
class Account:
    id: str
    """Random, so that it can stand for a user in the cloud without naming them."""
    name: str
    role: Role


class Accounts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def register_user(self, name: str, password: str) -> None:
        if not 1 <= len(name.strip()) <= 64 or len(password) < MIN_PASSWORD:
            raise PhototypeError(f"Choose a name of up to 64 characters, and a password of {MIN_PASSWORD} or more.")
        try:
            self._database.insert(
                "accounts", id=secrets.token_hex(16), name=name.strip(), role="user", password=_hash_password(password)
            )
        except sqlite3.IntegrityError:
            raise PhototypeError("That name is taken. Choose another, or sign in.") from None

    def issue(self, name: str, role: Role) -> str:
        """A new password for a clinician, or token for a node. The earlier one, and its sessions, stop working."""
        secret = secrets.token_urlsafe(24)
        with self._database.transaction():
            account = self._database.value(
                "INSERT INTO accounts VALUES (?, ?, ?, ?) "
                "ON CONFLICT (name, role) DO UPDATE SET password = excluded.password RETURNING id",
                *(secrets.token_hex(16), name, role, None if role == "node" else _hash_password(secret)),
            )
            self._database.run("DELETE FROM tokens WHERE account = ?", account)
            if role == "node":
                self._database.insert("tokens", hash=_hash_token(secret), account=account)
        return secret

    def exists(self, role: Role) -> bool:
        return bool(self._database.value("SELECT 1 FROM accounts WHERE role = ?", role))

    def sign_in(self, name: str, password: str, role: Role) -> str | None:
        """A session's token, if the password is right."""
        account = self._database.one(
            "SELECT id, password FROM accounts WHERE name = ? AND role = ?", name.strip(), role
        )
        # An unknown name takes as long as a wrong password.
        stored = account["password"] if account else "00:"
        if not hmac.compare_digest(_hash_password(password, stored.partition(":")[0]), stored) or not account:
            return None
        token = secrets.token_urlsafe(32)
        with self._database.transaction():
            self._database.run("DELETE FROM tokens WHERE expires < ?", time.time())
            self._database.insert(
                "tokens", hash=_hash_token(token), account=account["id"], expires=time.time() + SESSION_SECONDS
            )
        return token

    def sign_out(self, token: str) -> None:
        self._database.run("DELETE FROM tokens WHERE hash = ?", _hash_token(token))

    def holder(self, token: str, role: Role) -> Account | None:
        found = self._database.one(
            "SELECT id, name, role FROM tokens JOIN accounts ON id = account "
            "WHERE hash = ? AND role = ? AND (expires IS NULL OR expires > ?)",
            *(_hash_token(token), role, time.time()),
        )
        return Account(**found) if found else None


def _hash_password(password: str, salt: str = "") -> str:
    salt = salt or secrets.token_hex(16)
    return (
        f"{salt}:{hashlib.scrypt(password.encode(errors='replace'), salt=bytes.fromhex(salt), n=2**14, r=8, p=5).hex()}"
    )


def _hash_token(token: str) -> str:
    # A token is random and long, so a quick hash is enough.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
