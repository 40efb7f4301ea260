"""Bubblewrap's options: what the sandbox lets in, and what it covers up."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from glob import glob
from pathlib import Path

from flowengine import settings
from flowengine.bindings.base import ToolError
from flowengine.bindings.workspace.folder import Folder, git_directory, is_env_file, is_git, real

#: Binding all of `/` would let in the host's Unix sockets, and all of /etc its credentials.
_SYSTEM = (
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store",
    "/etc/alternatives", "/etc/ld.so.*", "/etc/passwd", "/etc/group", "/etc/nsswitch.conf",
    "/etc/hosts", "/etc/localtime", "/etc/os-release", "/etc/protocols", "/etc/services",
    "/etc/mime.types", "/etc/fonts", "/etc/java*", "/etc/python3*", "/etc/ssl/certs",
    "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates", "/etc/crypto-policies",
    "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem",
)  # fmt: skip
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")
_MAX_LINKS = 40


def _is_below(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _links_on(path: Path) -> dict[Path, str]:
    """Each link that is followed on the way to `path`, with its text."""
    links: dict[Path, str] = {}
    reached, ahead = Path("/"), list(path.absolute().parts)
    for _ in range(_MAX_LINKS):
        while ahead and not os.path.islink(reached / ahead[0]):
            reached = Path(os.path.normpath(reached / ahead.pop(0)))
        if not ahead:
            break
        link = reached / ahead.pop(0)
        links[link] = os.readlink(link)
        ahead[:0] = Path(links[link]).parts
    return links


def _base_interpreter(mount: Path) -> list[Path]:
    """What a virtualenv needs from outside itself: its Python, and that one's libraries."""
    config, python = mount / "pyvenv.cfg", mount / "bin" / "python"
    if not os.path.isfile(config):
        return []
    pairs = (line.partition("=") for line in config.read_text(errors="replace").splitlines())
    homes = [Path(value.strip()) for key, _, value in pairs if key.strip() == "home"]
    needed = []
    for prefix in {home.parent for home in [*homes, real(python).parent]}:
        # A repository may bring its own pyvenv.cfg, which must not open just any folder.
        if prefix.is_absolute() and any(prefix.glob("lib*/py*/os.py")):
            needed += [prefix / name for name in ("bin", "lib", "lib64", "include")]
    return [*needed, python] if _is_below(real(python), map(real, needed)) else needed


def _protected(folder: Folder) -> tuple[list[Path], list[Path]]:
    """What is read-only and what is hidden, with each `.git` and `.env` that the folder has now."""
    read_only, hidden = list(folder.read_only), list(folder.hidden)
    pending, skipped = [str(folder.root)], set(map(str, [*hidden, *read_only]))
    while pending:
        try:
            with os.scandir(current := pending.pop()) as entries:
                for entry in entries:
                    if is_git(entry.name):
                        read_only += [real(entry.path), git_directory(Path(entry.path))]
                    elif is_env_file(entry) and _is_the_users(real(entry.path), folder.root):
                        hidden.append(real(entry.path))
                    elif entry.is_dir(follow_symlinks=False) and entry.path not in skipped:
                        pending.append(entry.path)
        except OSError:  # It may hold either.
            hidden.append(Path(current))
    return read_only, list(filter(os.path.exists, hidden))


def _is_the_users(path: Path, root: Path) -> bool:
    """A published package holds no secret, and a cover would keep its folder from being removed."""
    is_inside = root in path.parents
    return is_inside and not {"node_modules", "site-packages"} & set(path.relative_to(root).parts)


def _check_mounts(folder: Folder, write: bool) -> None:
    for mount in folder.mounts:
        if not os.path.exists(mount):
            raise ToolError(f"There is no {mount} to mount. Create it, or correct `mounts`.")
        if write and any(link.is_relative_to(folder.root) for link in _links_on(mount)):
            raise ToolError(
                f"The mount {mount} passes a link in the workspace, which a command could point "
                f"anywhere. Mount {real(mount)} instead."
            )


def _guarded_links(folder: Folder) -> dict[Path, str]:
    """The workspace's links to what is hidden or read-only. No mount can cover a link itself."""
    named = [folder.root / ".git", folder.root / ".env", settings.flow_home(), *settings.env_files]
    links = {link: text for path in named for link, text in _links_on(path).items()}
    return {link: text for link, text in links.items() if link.is_relative_to(folder.root)}


@contextmanager
def links_kept(folder: Folder) -> Iterator[None]:
    """Puts back each guarded link that a command has replaced, and moves the other thing aside."""
    links = _guarded_links(folder)
    try:
        yield
    finally:
        for link, text in links.items():
            if not (os.path.islink(link) and os.readlink(link) == text):
                with suppress(FileNotFoundError):
                    link.rename(link.with_name(f"replaced-{os.urandom(4).hex()}"))
                link.symlink_to(text)


def _writable_binds(folder: Folder, read_only: list[Path], hidden: list[Path]) -> dict[Path, str]:
    root = folder.root
    kept = {path for path in read_only if path.is_relative_to(root) and os.path.exists(path)}
    # A mount point cannot be renamed, so nothing gets out from under its cover with its parent.
    covered = [*kept, *hidden, *_guarded_links(folder)]
    parents = {parent for path in covered for parent in path.parents if root in parent.parents}
    writable = [path for path in (root, *parents) if not _is_below(path, kept)]
    return dict.fromkeys(writable, "--bind") | dict.fromkeys(kept, "--ro-bind")


def _file_system(folder: Folder | None, write: bool, network: bool) -> Iterator[str]:
    let_in = [Path(path) for pattern in _SYSTEM for path in glob(pattern)]
    let_in += [Path("/etc/resolv.conf")] * network
    own: dict[Path, str] = {}
    hidden: list[Path] = []
    if folder:
        _check_mounts(folder, write)
        let_in += [path for mount in folder.mounts for path in (mount, *_base_interpreter(mount))]
        let_in.append(folder.path)
        read_only, hidden = _protected(folder)
        own = _writable_binds(folder, read_only, hidden) if write else {folder.root: "--ro-bind"}
    let_in = list(filter(os.path.exists, let_in))
    outside = [path for path in map(real, let_in) if not _is_below(path, own)]
    binds = dict.fromkeys(outside, "--ro-bind") | own
    for path in sorted(binds):  # An outer folder comes before what it holds.
        if not _is_below(path, hidden):
            yield from (binds[path], str(path), str(path))
    for link, text in {k: v for path in let_in for k, v in _links_on(path).items()}.items():
        if not _is_below(link, binds):
            yield from ("--symlink", text, str(link))
    for path in set(hidden):
        if _is_below(path, binds) and not _is_below(path.parent, hidden):
            if os.path.isdir(path):
                yield from ("--tmpfs", str(path), "--remount-ro", str(path))
            else:
                # Not /dev/null, since git and cp fail at a device.
                yield from ("--ro-bind", str(Path(__file__).with_name("empty")), str(path))


def _environment(folder: Folder | None) -> dict[str, str]:
    mounts = [Path(os.path.abspath(mount)) for mount in folder.mounts] if folder else []
    programs = [str(mount / "bin") for mount in mounts if os.path.isdir(mount / "bin")]
    programs += [p for p in os.get_exec_path() if _is_below(Path(p), [*mounts, Path("/nix/store")])]
    path = ":".join(dict.fromkeys([*programs, *_SYSTEM_PATH]))
    return {"PATH": path, "HOME": "/tmp", "LANG": "C.UTF-8", "TERM": "dumb"}


def options(folder: Folder | None, write: bool, network: bool, env: dict[str, str]) -> list[str]:
    """With no folder, they serve to try whether bubblewrap starts."""
    words = ["--unshare-all", *["--share-net"] * network, "--die-with-parent", "--new-session"]
    words += ["--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    words += [*_file_system(folder, write, network), "--remount-ro", "/"]
    words += ["--chdir", str(folder.root) if folder else "/", "--clearenv"]
    for name, value in (_environment(folder) | env).items():
        words += ["--setenv", name, value]
    if any("\0" in word for word in words):  # It would begin another option.
        raise ToolError("A variable of the workspace's `env` holds a NUL character.")
    return words
