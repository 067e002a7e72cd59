//! Reading files that people wrote, and replacing files without ever leaving half of one.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, fchown};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, openat};
use xattr::FileExt as _;

/// The mode of a new file that only its owner may read.
pub const PRIVATE: u32 = 0o600;
/// The mode of an ordinary new file, before the umask.
pub const SHARED: u32 = 0o666;

/// For passing through a folder, which on Linux needs no permission to list it.
#[cfg(target_os = "linux")]
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
#[cfg(not(target_os = "linux"))]
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Opens a path that was resolved and judged earlier. If a link has been put in it since, that is an error.
pub fn open_exactly(path: &Path, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let mut folder = rustix::fs::open("/", FOLDER, Mode::empty())?;
    let mut names = path.components().filter(|name| *name != Component::RootDir).peekable();
    while let Some(name) = names.next() {
        folder = openat(&folder, name.as_os_str(), if names.peek().is_some() { FOLDER } else { flags }, Mode::empty())?;
    }
    Ok(folder.into())
}

/// Opens a regular file by its resolved path. A pipe or a device would block or never end, so it is refused.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let file = open_exactly(path, OFlags::RDONLY)?;
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(io::Error::new(ErrorKind::IsADirectory, "it is a folder")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// A regular file's bytes, by its resolved path, or `None` if there is no such file.
pub fn read_bytes(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let mut file = match open_regular(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        opened => opened?,
    };
    if file.metadata()?.len() > limit {
        return Err(io::Error::new(ErrorKind::FileTooLarge, format!("it is over the limit of {} kB", limit >> 10)));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// A file that a person wrote, as it would read had it been saved as plain UTF-8 with line feeds.
pub fn read_text(path: &Path) -> io::Result<Option<String>> {
    Ok(read_small(path)?.map(|bytes| as_text(&bytes).0))
}

/// The same, for a file that must not be misread: letters that cannot be decoded are an error, unless in a comment.
pub fn read_exact_text(path: &Path) -> io::Result<Option<String>> {
    read_small(path)?.map(|bytes| as_exact_text(&bytes)).transpose()
}

fn as_exact_text(bytes: &[u8]) -> io::Result<String> {
    let (text, has_lost_letters) = as_text(bytes);
    let is_lost = |line: &str| line.split('#').next().is_some_and(|words| words.contains(char::REPLACEMENT_CHARACTER));
    match text.lines().position(|line| line.contains('\0') || has_lost_letters && is_lost(line)) {
        Some(index) => {
            let why = format!("line {} is not in UTF-8; save the file as UTF-8", index + 1);
            Err(io::Error::new(ErrorKind::InvalidData, why))
        }
        // Not for other programs' files, where a lone carriage return can be meant, as in Git's `Icon\r`.
        None => Ok(text.replace('\r', "\n")),
    }
}

fn read_small(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match path.canonicalize() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        resolved => read_bytes(&resolved?, 1 << 20),
    }
}

/// As [`read_text`], from anything that can be read.
pub fn decode(source: impl Read, limit: u64) -> io::Result<String> {
    Ok(as_text(&read_up_to(source, limit)?).0)
}

/// As [`read_exact_text`], from anything that can be read.
pub fn decode_exactly(source: impl Read, limit: u64) -> io::Result<String> {
    as_exact_text(&read_up_to(source, limit)?)
}

fn read_up_to(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::new(ErrorKind::FileTooLarge, format!("it is over the limit of {} MB", limit >> 20)));
    }
    Ok(bytes)
}

/// Also says whether any bytes could not be decoded.
fn as_text(bytes: &[u8]) -> (String, bool) {
    let (text, _, has_lost_letters) = encoding_rs::UTF_8.decode(bytes);
    (text.replace("\r\n", "\n"), has_lost_letters)
}

/// The file of this name in the folder, in whatever letter case it has there.
pub fn in_any_case(folder: &Path, name: &str) -> PathBuf {
    let is_it = |path: &PathBuf| path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name));
    let exact = folder.join(name);
    if exact.exists() { exact } else { sorted_entries(folder).into_iter().find(is_it).unwrap_or(exact) }
}

pub fn is_on_path(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).is_file())
}

/// Empty if the folder cannot be read.
pub fn sorted_entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries = Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
    entries.sort();
    entries
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Where `path` leads once every link is followed, whether or not anything is there yet.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let missing = match path.canonicalize() {
        Err(error) if error.kind() == ErrorKind::NotFound => error,
        resolved => return resolved,
    };
    let (Some(parent), Some(last)) = (path.parent(), path.components().next_back()) else { return Err(missing) };
    // A `..` after a folder that does not exist leads nowhere.
    let Component::Normal(name) = last else { return Err(missing) };
    let parent = resolve(parent)?;
    match fs::read_link(parent.join(name)) {
        Ok(target) => resolve(&parent.join(target)),
        Err(_) => Ok(parent.join(name)),
    }
}

/// Makes other writers of this folder's files wait, in any process, until the guard is dropped.
///
/// The lock is on the folder because replacing a file gives it a new identity.
pub fn lock_folder(folder: &Path) -> io::Result<File> {
    let guard = File::open(folder)?;
    // Some network file systems cannot lock a folder. Writing there unlocked beats not writing at all.
    guard.lock().ok();
    Ok(guard)
}

/// Gives the file at `path` these contents, keeping its mode, owner, attributes and links.
///
/// `new_mode` applies only when there is no file yet.
pub fn replace(path: &Path, contents: &[u8], new_mode: u32) -> io::Result<()> {
    replace_exactly(&resolve(path)?, contents, new_mode)
}

/// [`replace`] for a path that is already resolved, as [`open_exactly`] takes it.
pub fn replace_exactly(path: &Path, contents: &[u8], new_mode: u32) -> io::Result<()> {
    // Opening for writing makes a read-only file refuse, which a rename over it would not.
    match open_exactly(path, OFlags::WRONLY) {
        Ok(old) if old.metadata()?.nlink() > 1 || !old.metadata()?.is_file() => overwrite(&old, contents),
        Ok(old) => match swap_in(path, contents, PRIVATE, Some(&old)) {
            // The folder is not ours to write, the owner is not ours to give, or the file is a mount point.
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ResourceBusy) => {
                overwrite(&old, contents)
            }
            swapped => swapped,
        },
        Err(error) if error.kind() == ErrorKind::NotFound => swap_in(path, contents, new_mode, None),
        Err(error) => Err(error),
    }
}

/// [`replace_exactly`] for one name alone. The file's other hard links keep the old contents.
pub fn replace_apart(path: &Path, contents: &[u8]) -> io::Result<()> {
    swap_in(path, contents, PRIVATE, Some(&open_regular(path)?))
}

/// It differs once the file, or the list of a folder's files, has changed. `None` if there is none.
pub fn stamp(path: &Path) -> Option<String> {
    let about = path.metadata().ok()?;
    Some(format!("{} {} {}.{}", about.ino(), about.len(), about.ctime(), about.ctime_nsec()))
}

/// Removes what a [`replace`] that was killed left in this folder.
pub fn remove_drafts(folder: &Path) {
    let is_draft = |name: &str| name.len() == 19 && name.starts_with(".kitty-") && name.ends_with(".tmp");
    let drafts = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name().to_str().is_some_and(is_draft));
    drafts.for_each(|draft| _ = fs::remove_file(draft.path()));
}

fn swap_in(path: &Path, contents: &[u8], mode: u32, old: Option<&File>) -> io::Result<()> {
    let folder = open_exactly(path.parent().unwrap_or(path), FOLDER)?;
    let draft = format!(".kitty-{:08x}.tmp", fastrand::u32(..));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let new = File::from(openat(&folder, &draft, flags, Mode::from_raw_mode(mode as _))?);
    let swapped = fill(&new, contents, old)
        .and_then(|()| Ok(rustix::fs::renameat(&folder, &draft, &folder, path.file_name().unwrap_or_default())?));
    if swapped.is_err() {
        rustix::fs::unlinkat(&folder, &draft, AtFlags::empty()).ok();
    }
    swapped
}

fn fill(mut new: &File, contents: &[u8], old: Option<&File>) -> io::Result<()> {
    new.write_all(contents)?;
    let Some(old) = old else { return Ok(()) };
    let metadata = old.metadata()?;
    fchown(new, Some(metadata.uid()), Some(metadata.gid()))?;
    new.set_permissions(metadata.permissions())?;
    for name in old.list_xattr().into_iter().flatten() {
        if let Some(value) = old.get_xattr(&name)? {
            new.set_xattr(&name, &value)?;
        }
    }
    // Otherwise a power cut could leave an empty file in place of the old contents.
    new.sync_data()
}

/// Writes in place. Any growth comes first, so that a full disk is met before an old byte is gone.
fn overwrite(file: &File, contents: &[u8]) -> io::Result<()> {
    let old_len = file.metadata()?.len();
    let (over, beyond) = contents.split_at(contents.len().min(old_len as usize));
    if let Err(error) = file.write_all_at(beyond, old_len) {
        file.set_len(old_len)?;
        return Err(error);
    }
    file.write_all_at(over, 0)?;
    file.set_len(contents.len() as u64)
}
