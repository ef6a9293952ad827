"""Gives a CLI the operator's logins in a way that lets it refresh them for everybody.

A refresh needs a login's whole folder, and the operator's holds much else. So confined CLIs share a
copy in a folder of its own, which their workers keep the same as the operator's file.
"""

import hashlib
import os
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch

from worker_pool._agents.kind import Copy, Home, LinkedLogin, RenamedLogin
from worker_pool._agents.tokens import can_refresh
from worker_pool._ipc.protocol import Login
from worker_pool._isolation import settings
from worker_pool._isolation.access import Access
from worker_pool._isolation.operator_files import Operator
from worker_pool._store.folder import Folder


@dataclass(kw_only=True)
class Logins:
    """Its methods change `access` and `links`, and fill the last three fields."""

    home: Home
    operator: Operator
    access: Access
    links: dict[str, str]
    """Where each link in the session's home leads, by its place."""
    folder: Folder
    is_confined: bool
    shared: list[Login] = field(default_factory=list)
    copies: list[Copy] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def share_own_login(self, env: dict[str, str], host_env: Mapping[str, str]) -> None:
        match self.home.login:
            case LinkedLogin() as login:
                self._share_by_link(login)
            case RenamedLogin() as login:
                self._share_by_variable(login, env, host_env)

    def share_other_logins(self, chosen: Collection[str]) -> None:
        """Share each other linked file with a refresh token, such as an MCP server's login.

        `chosen` has the places that the operator has named in `share`.
        """
        for place in list(self.links):
            holds_keys = any(fnmatch(place, f"{one}*") for one in self.home.left_out)
            if not (place.endswith(".json") and (holds_keys or place in chosen)):
                continue
            if not can_refresh(settings.load(path := os.path.realpath(self.links[place]))):
                continue
            if holds_keys or not self.is_confined or self.access.is_writable(path):
                self.links[place] = self._share(path, place, is_linked=True, is_copied=True) or path
            else:
                problem = f"share has the login {place}, whose next refresh would be lost"
                self.warnings.append(f"{problem}: name {path} in Sandbox(write=...) too")

    def _share_by_link(self, login: LinkedLogin) -> None:
        if not (found := self.access.find_shareable(path := self.operator.path(login.place))):
            return
        if not can_refresh(settings.load(found.path)):
            self.copies.append(Copy(login.place))  # No session need see what another writes there.
            return
        copy = self._share(found.path, login.place, is_linked=True, is_copied=self.is_confined)
        self.links[login.place] = copy or path
        if login.lock:
            lock = os.path.join(os.path.dirname(path), login.lock)
            with suppress(OSError):  # A login that can't be written needs no lock.
                os.close(os.open(lock, os.O_CREAT | os.O_NOFOLLOW, 0o600))
                self.links[os.path.join(os.path.dirname(login.place), login.lock)] = lock
                self.access.grant(lock, "write")

    def _share_by_variable(
        self, login: RenamedLogin, env: dict[str, str], host_env: Mapping[str, str]
    ) -> None:
        name, path = os.path.basename(login.place), self.operator.path(login.place)
        if moved := env.pop(login.variable, ""):
            path = os.path.abspath(f"{moved}/{name}" if login.names_folder else moved)
        if found := self.access.find_shareable(path):
            copy = self._share(found.path, login.place, is_linked=False, is_copied=self.is_confined)
            used = copy or path
            env[login.variable] = os.path.dirname(used) if login.names_folder else used
        elif sys.platform == "darwin" and login.names_folder:
            # The keychain's entry is named after this value, and an empty one means the usual.
            names = (login.variable, *self.home.folders)
            env[login.variable] = next(filter(None, map(host_env.get, names)), "")

    def _share(self, path: str, place: str, *, is_linked: bool, is_copied: bool) -> str | None:
        """Return the path of the shared copy, if there is one."""
        folder = self.folder.logins / hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
        copy = str(folder / "shared" / os.path.basename(place)) if is_copied else None
        if copy:
            os.makedirs(os.path.dirname(copy), 0o700, exist_ok=True)
            self.access.grant(os.path.dirname(copy), "write")
        self.shared.append(Login(path, str(folder), copy, place if is_linked else None))
        return copy
