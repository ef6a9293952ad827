"""Prepares one start of a CLI: its home, its variables, and what it may reach."""

import glob
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from worker_pool._agents import Agent, Sandbox, Start
from worker_pool._agents.kind import Copy, LinkedLogin
from worker_pool._agents.tokens import can_refresh
from worker_pool._errors import InvalidRequest
from worker_pool._gateway_protocol import FOLDER_VARIABLE
from worker_pool._ipc.protocol import Confinement, Login
from worker_pool._isolation import home, launcher, programs, settings, variables
from worker_pool._isolation.access import Access, check_not_exposing
from worker_pool._isolation.logins import Logins
from worker_pool._isolation.operator_files import HOME_PREFIX, XDG_FOLDERS, Operator, fixed_part
from worker_pool._isolation.paths import Found, find, is_within, is_within_any
from worker_pool._isolation.settings import Named
from worker_pool._records import record, replace
from worker_pool._store import homes
from worker_pool._store.folder import Folder

VERSION_MANAGERS = (".asdf", ".local/share/mise", ".rustup", ".tool-versions", ".volta")
"""Their programs on the PATH look for these in the home."""
DOCUMENT_SUFFIXES = (".md", ".txt")
ASSIGNMENT = re.compile(r"(?:--config=|-c)?([\w.\"-]+ *=.*)", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the operator's settings ask for at this start. `env` has None for a removed variable."""

    agent: Agent
    start: Start
    command: list[str]
    args: list[str]
    env: Mapping[str, str | None]
    sandbox: Sandbox | None
    pool_variables: Mapping[str, str]
    shares_home: bool
    """The session is from before homes, and its conversation could not be moved into one."""
    copies: Sequence[Copy] = ()
    """The files that give the CLI this start's model and instructions."""


@record
class Prepared:
    args: list[str]
    env: dict[str, str]
    confinement: Confinement | None
    logins: list[Login]
    warnings: list[str]


def check_settings(agent: Agent, state: str) -> None:
    """Refuse now, and not at a start, what can be judged with no session."""
    if isinstance(agent.sandbox, Sandbox):
        for what, path, _ in _sandbox_paths(agent.sandbox):
            check_not_exposing(what, path, state)
    given = agent.env if isinstance(agent.env, Mapping) else {}
    operators_home = os.fsdecode(given.get("HOME") or os.path.expanduser("~"))
    for path in map(os.fsdecode, agent.share):
        check_not_exposing("share", os.path.join(operators_home, HOME_PREFIX.sub("", path)), state)


def prepare(request: Request, folder: Folder, number: int, work_dir: str | None) -> Prepared:
    """Raise `InvalidRequest` if the settings are at fault, and `OSError` if the disk is."""
    return _Preparation(request, folder, number, work_dir).run()


class _Preparation:
    def __init__(self, request: Request, folder: Folder, number: int, work_dir: str | None) -> None:
        self._request, self._folder, self._kind = request, folder, request.agent._kind
        self._session, self._state = str(folder.session_files(number)), str(folder.real_path)
        self._args, self._cwd = list(request.args), os.path.realpath(request.start.cwd)
        merged = os.environ | request.env
        self._host_env = {name: value for name, value in merged.items() if value is not None}
        self._operator = Operator(self._kind, self._host_env, self._args)
        self._tmp = f"{self._session}/{homes.TMP}"
        self._own = [request.start.home, self._tmp, f"{self._session}/{homes.WORK}"]
        self._granted = list(_sandbox_paths(request.sandbox or Sandbox()))
        written = [path for _, path, access in self._granted if access == "write"]
        written += [self._operator.home] * request.shares_home
        private = [*self._operator.paths.values(), *_host_folders()]
        self._access = Access(
            self._state,
            work_dir and os.path.realpath(work_dir),
            private=[os.path.realpath(path) for path in private if not os.path.isfile(path)],
            writable=[self._cwd, *self._own, *map(os.path.realpath, written)],
        )
        self._links: dict[str, str] = {}
        self._warnings: list[str] = []

    def run(self) -> Prepared:
        request = self._request
        for folder in (request.start.home, self._tmp, *request.start.shared_dirs):
            os.makedirs(folder, 0o700, exist_ok=True)
        named = list(self._named_by_settings())
        words = {word for one, _ in named for word in one.providers}
        words.update(part for word in self._args for part in re.split("[=/]", word, maxsplit=2))
        providers = variables.providers_in_use(self._kind, self._host_env, words)
        patterns = [*request.agent.pass_env, *(one for p in providers for one in p.variables)]
        names = {name for one, _ in named for name in one.variables}
        env = variables.allowed(self._host_env, self._kind, patterns, names)
        given = {name: value for name, value in request.env.items() if value is not None}
        env |= variables.without_withheld(given, self._kind)

        self._share([*self._kind.home.linked, *(one for p in providers for one in p.linked)])
        for one, source in named:
            self._show_named(one, source)
        if request.sandbox:
            self._grant_paths()
            self._show_programs(env)
        logins = self._share_logins(env)
        env |= request.pool_variables
        env["PATH"] = os.pathsep.join([str(self._folder.commands), *os.get_exec_path(env)])
        env |= self._furnish_home(env["PATH"], logins.copies)
        shared_home = os.path.realpath(self._operator.home) if request.shares_home else None
        plan = self._access.plan(self._tmp, self._cwd, shared_home) if request.sandbox else None
        return Prepared(self._args, env, plan, logins.shared, self._warnings + logins.warnings)

    def _operators(self, place: str) -> Found | None:
        return self._access.find_shareable(self._operator.path(place))

    def _named_by_settings(self) -> Iterator[tuple[Named, str | None]]:
        """Yield what each of the operator's settings name, with the place of its file if any."""
        words = [*self._request.command[1:], *self._args, *filter(None, self._request.env.values())]
        words += variables.allowed(self._host_env, self._kind, (), ()).values()
        files = dict.fromkeys(self._operator.places(self._kind.home.settings), True)
        for word in (word.partition("=")[2] if word[:2] == "--" else word for word in words):
            if word.startswith("/") and word.endswith(settings.SUFFIXES):
                files[word] = True
            elif inline := _inline_settings(word):
                yield settings.named_in(inline), None
        for place in files:
            found = self._operators(place)
            if not found or self._access.is_writable(found.path):
                continue
            if place.endswith(".md"):
                self._show_all(
                    programs.for_document(replace(found, place=place), self._operator.home)
                )
                continue
            loaded = settings.load(found.path) or {}
            if (login := self._kind.home.login) and place == login.place:  # Agents write tokens.
                loaded = {name: one for name, one in loaded.items() if not can_refresh(one)}
            yield settings.named_in(loaded), place
            with suppress(LookupError, TypeError):
                yield settings.named_in(loaded["projects"][self._cwd]), place

    def _share(self, patterns: Sequence[str]) -> None:
        for pattern in (*patterns, *VERSION_MANAGERS):
            places = list(self._operator.places([pattern]))
            if places and glob.has_magic(pattern) and pattern.endswith("/*"):
                self._access.show([self._operators(fixed_part(pattern))])  # One mount shows all.
            for place in places:
                self._link(place)
        for path in map(os.fsdecode, self._request.agent.share):
            place = self._operator.place_of_shared(path)
            check_not_exposing("share", source := self._operator.path(place), self._state)
            if any(is_within(own, place) for own in self._kind.home.folders.values()):
                raise InvalidRequest(
                    f"share has {path}, where the CLI keeps its conversations: name what is in it"
                )
            if os.path.exists(source):
                self._access.grant(source, "read")
                self._links[place] = source
                self._access.show(programs.linked_from(find(source)))

    def _link(self, place: str) -> None:
        if found := self._operators(place):
            self._links[place] = self._operator.path(place)
            self._access.show([found, *programs.linked_from(found)])

    def _show_named(self, named: Named, source: str | None) -> None:
        for word in dict.fromkeys([*named.paths, *named.scripts]):
            is_beside = bool(source and word in named.paths and re.match(r"[\w.].*[./]", word))
            if prefix := HOME_PREFIX.match(word):
                place = os.path.normpath(word[prefix.end() :])
            elif is_beside:
                place = os.path.normpath(os.path.join(os.path.dirname(source or ""), word))
            elif not (place := word).startswith("/"):
                continue
            if place.startswith("..") or not (found := find(self._operator.path(place))):
                continue
            is_script = programs.is_script(found.path)
            is_document = found.path.endswith(DOCUMENT_SUFFIXES)
            if is_script or is_document or word in named.paths:
                needed = self._show_one(word, found)
                if not place.startswith("/"):
                    folder = os.path.dirname(found.path)
                    beside = [one.path for one in needed if os.path.dirname(one.path) == folder]
                    for name in map(os.path.basename, [place, *beside]):
                        self._link(os.path.join(os.path.dirname(place), name))

    def _show_one(self, word: str, found: Found) -> list[Found]:
        """Show a path that the operator has named, and return all that it needs."""
        access, is_script = self._access, programs.is_script(found.path)
        is_granted = is_within_any(found.path, (os.path.realpath(p) for _, p, _ in self._granted))
        is_hidden = not (access.can_show(found) or is_granted or found.path == os.devnull)
        if self._request.sandbox and is_hidden:
            problem = f"the agent's settings name {word}, which its sandbox must hide"
            if is_script:  # A hook that can't run lets everything through.
                raise InvalidRequest(f"{problem}: move it out of the pool's and agents' folders")
            self._warnings.append(f"{problem}: name what it needs in Sandbox(read=...)")
        if not is_script:
            return self._show_all([found])
        return self._show_all(programs.for_script(found, access.private, self._operator.home))

    def _show_all(self, needed: list[Found]) -> list[Found]:
        """Return those that can be shown."""
        self._access.show(needed := list(filter(self._access.can_show, needed)))
        for one in needed:
            if one.place and self._access.is_trusted(one):
                self._link(one.place)
        return needed

    def _grant_paths(self) -> None:
        request, access = self._request, self._access
        if self._cwd == "/" or (is_within(self._cwd, self._state) and self._cwd not in self._own):
            raise InvalidRequest(f"the cwd {self._cwd} would expose the state folder: use another")
        for what, path, how in self._granted:
            check_not_exposing(what, path, self._state, self._own)
            access.grant(path, how)
        shared_home = [self._operator.home] * request.shares_home
        for path in (request.start.cwd, request.start.home, self._tmp, *shared_home):
            access.grant(path, "write")
        gateway = request.pool_variables.get(FOLDER_VARIABLE)
        for path in request.start.shared_dirs:
            access.grant(path, "pipes" if path == gateway else "read")
        home.tidy_tmp(self._tmp)

    def _show_programs(self, env: Mapping[str, str]) -> None:
        access, search = self._access, [one for one in os.get_exec_path(env) if one[:1] == "/"]
        for folder in search:
            access.show(programs.on_path(folder, access.private))
        access.show(map(find, ["/etc/resolv.conf", *launcher.packages().values()]))
        access.show(map(self._operators, self._operator.places([home.USER_PACKAGES])))
        program, *words = self._request.command
        candidates = [program] if "/" in program else [f"{one}/{program}" for one in search]
        commands = [*filter(programs.is_script, candidates)][:1]
        words += filter(programs.is_script, settings.shell_words(" ".join(words)))
        words += (word.partition("=")[2] if word[:1] == "-" else word for word in self._args)
        for word in dict.fromkeys([launcher.PYTHON, *commands, *words]):
            if word.startswith("/") and (found := find(word)):
                self._show_one(word, found)
        moved = {"HOME", "PATH", "TMPDIR", *XDG_FOLDERS, *self._kind.home.folders}
        if (login := self._kind.home.login) and not isinstance(login, LinkedLogin):
            moved.add(login.variable)
        for name in env.keys() - moved:
            parts = env[name].split(os.pathsep) if env[name].startswith("/") else []
            for found in filter(None, (find(part) for part in parts if part.startswith("/"))):
                is_script = programs.is_script(found.path)
                access.show(programs.installation(found, access.private) if is_script else [found])

    def _share_logins(self, env: dict[str, str]) -> Logins:
        request = self._request
        logins = Logins(
            home=self._kind.home,
            operator=self._operator,
            access=self._access,
            links=self._links,
            folder=self._folder,
            is_confined=request.sandbox is not None,
        )
        if not request.shares_home:
            shared = map(os.fsdecode, request.agent.share)
            logins.share_other_logins([*map(self._operator.place_of_shared, shared)])
        logins.share_own_login(env, self._host_env)
        return logins

    def _furnish_home(self, search_path: str, logins: list[Copy]) -> dict[str, str]:
        """Return the variables that lead the CLI to its home."""
        if self._request.shares_home:
            names = ("HOME", *XDG_FOLDERS)
            kept = {name: self._host_env[name] for name in names if name in self._host_env}
            return kept | {"TMPDIR": self._tmp}
        git = (self._operators(place) for place in (home.GIT_SETTINGS, ".gitconfig"))
        copies = home.for_every_cli(
            search_path, [found.path for found in git if found], self._operator.home
        )
        for copy in (*self._kind.home.copied, *self._request.copies, *logins):
            sources = {one: self._operators(one) for one in self._operator.places([copy.place])}
            if is_always_made := bool(copy.edit or copy.merge or copy.added):
                sources.setdefault(copy.place, None)
            for place, found in sources.items():
                if found or is_always_made:
                    copies[place] = home.copy_of(copy, found.path if found else None, self._cwd)
                    self._links.pop(place, None)
        home.furnish(self._session, self._kind, self._cwd, self._links, copies)
        own = self._request.start.home
        folders = XDG_FOLDERS | dict(self._kind.home.folders)
        moved = {name: os.path.normpath(f"{own}/{place}") for name, place in folders.items()}
        return moved | {"HOME": own, "TMPDIR": self._tmp}


def _sandbox_paths(sandbox: Sandbox) -> Iterator[tuple[str, str, str]]:
    """Yield the name of each setting, its path, and the access that it gives."""
    for access, paths in {"read": sandbox.read, "write": sandbox.write}.items():
        for path in paths:
            yield f"Sandbox.{access}", os.path.abspath(os.path.expanduser(path)), access


def _host_folders() -> list[str]:
    """Return where the host's own code and secrets are likely to be."""
    folders = []
    with suppress(OSError):
        folders.append(os.getcwd())
    if main := getattr(sys.modules.get("__main__"), "__file__", None):
        folder = os.path.dirname(os.path.abspath(main))
        installed = [sys.prefix, sys.base_prefix, *launcher.packages().values()]
        if not (is_within_any(folder, installed) or os.path.basename(folder) in ("bin", "sbin")):
            folders.append(folder)
    return folders


def _inline_settings(word: str) -> dict[str, object] | None:
    """An argument or a variable may hold JSON, or one line of TOML."""
    if word.startswith("{"):
        return settings.parse(word, ".json")
    assignment = ASSIGNMENT.fullmatch(word)
    return settings.parse(assignment[1], ".toml") if assignment else None
