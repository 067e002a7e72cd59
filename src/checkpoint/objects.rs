//! The contents of files, in a Git object store that is kitty's own.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use git2::{ObjectType, Odb, OdbLookupFlags, Oid, Repository};
use rustix::fs::{Mode, OFlags};
use sha1::{Digest, Sha1};

use super::bundle::{self, Bundle};
use crate::util;

/// A larger object is hard-linked, which takes no space.
const LARGEST_BUNDLED: usize = 2048;

pub struct Objects {
    /// Opened at first use, since most scans find nothing new.
    repository: std::cell::OnceCell<Repository>,
    pub folder: PathBuf,
}

/// The id that Git gives a file with these contents. libgit2 takes several times as long, because it also looks for
/// forged collisions, which it still does whenever new contents are stored.
pub fn id_of(contents: &[u8]) -> Oid {
    id_from(hasher_for(contents.len() as u64).chain_update(contents))
}

/// The same for a file of any size, which is not held in memory.
pub fn id_of_file(path: &Path) -> io::Result<Oid> {
    let file = File::open(path)?;
    let (mut hasher, mut file) = (hasher_for(file.metadata()?.len()), BufReader::with_capacity(1 << 16, file));
    while let piece @ [_, ..] = file.fill_buf()? {
        hasher.update(piece);
        let length = piece.len();
        file.consume(length);
    }
    Ok(id_from(hasher))
}

fn hasher_for(length: u64) -> Sha1 {
    Sha1::new().chain_update(format!("blob {length}\0"))
}

fn id_from(hasher: Sha1) -> Oid {
    Oid::from_bytes(&hasher.finalize()).expect("a SHA-1 digest is as long as an id")
}

impl Objects {
    pub fn at(folder: PathBuf) -> Self {
        Self { repository: Default::default(), folder }
    }

    pub fn exist(&self) -> bool {
        self.folder.join("objects/pack").exists()
    }

    pub fn create(&mut self) -> Result<()> {
        self.repository.take();
        util::fs::create_private_dir(&self.folder.join("refs"))
            .and_then(|()| fs::write(self.folder.join("HEAD"), "ref: refs/heads/none\n"))
            .and_then(|()| util::fs::create_private_dir(&self.folder.join("objects/pack")))
            .with_context(|| format!("cannot create {}", self.folder.display()))
    }

    fn database(&self) -> Result<Odb<'_>> {
        if let Some(repository) = self.repository.get() {
            return Ok(repository.odb()?);
        }
        let repository = Repository::open_bare(&self.folder)?;
        Ok(self.repository.get_or_init(|| repository).odb()?)
    }

    pub fn put(&self, contents: &[u8]) -> Result<Oid> {
        let (database, id) = (self.database()?, id_of(contents));
        // A power cut can leave one empty, and it would then stand in for good.
        let loose = self.folder.join("objects").join(loose_name(id));
        if loose.exists() && database.read(id).is_err() {
            fs::remove_file(loose).ok();
        }
        // Writing one that exists would touch the times of a file that the person's repository shares.
        if !self.is_bundled(id) && !database.exists_ext(id, OdbLookupFlags::NO_REFRESH) {
            database
                .write(ObjectType::Blob, contents)
                .with_context(|| format!("cannot write in {}", self.folder.display()))?;
        }
        Ok(id)
    }

    pub fn get(&self, id: Oid) -> Result<Vec<u8>> {
        match bundle::read(&self.bundle_of(id), id) {
            Some(contents) => Ok(contents),
            None => Ok(self.database()?.read(id)?.data().to_vec()),
        }
    }

    /// And undamaged.
    pub fn has(&self, id: Oid) -> bool {
        self.is_bundled(id) || self.database().is_ok_and(|database| database.read(id).is_ok())
    }

    fn is_bundled(&self, id: Oid) -> bool {
        bundle::read(&self.bundle_of(id), id).is_some()
    }

    fn bundle_of(&self, id: Oid) -> PathBuf {
        self.folder.join(format!("bundles/{:02x}", id.as_bytes()[0]))
    }

    /// Takes every pack from a repository's `objects` folder, and those of these objects that are loose there. Returns
    /// the ones that could not be had. The rest stay here whatever becomes of that repository.
    pub fn borrow(&self, source: &Path, mut ids: Vec<Oid>) -> Result<HashSet<Oid>> {
        let (database, ours) = (self.database()?, self.folder.join("objects"));
        let packs = source.join("pack").read_dir().into_iter().flatten().flatten();
        let packs = packs.map(|entry| Path::new("pack").join(entry.file_name()));
        for pack in packs.filter(|name| name.extension().is_some_and(|extension| extension == "pack")) {
            link(source, &ours, &pack).and_then(|()| link(source, &ours, &pack.with_extension("idx"))).ok();
        }
        ids.sort_unstable_by(|a, b| a.as_bytes().cmp(b.as_bytes()));
        ids.dedup();
        fs::create_dir(self.folder.join("bundles")).ok();
        let groups = ids.chunk_by(|a, b| a.as_bytes()[0] == b.as_bytes()[0]).map(|ids| (self.bundle_of(ids[0]), ids));
        let missed = util::in_parallel(&Vec::from_iter(groups), 8, |(bundle, ids)| {
            take_loose(source, &ours, bundle, ids).unwrap_or_else(|_| ids.to_vec())
        });
        database.refresh()?;
        Ok(missed.into_iter().flatten().filter(|id| !database.exists_ext(*id, OdbLookupFlags::NO_REFRESH)).collect())
    }

    /// Each loose object, and the disk space that removing it would free. One that is hard-linked frees none.
    pub fn loose(&self) -> Vec<(Oid, u64)> {
        let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
        let objects = entries(&self.folder.join("objects")).flat_map(|first| {
            entries(&first.path()).filter_map(move |rest| {
                let name = format!("{}{}", first.file_name().to_str()?, rest.file_name().to_str()?);
                let (id, file) = (Oid::from_str(&name).ok().filter(|_| name.len() == 40)?, rest.metadata().ok()?);
                Some((id, if file.nlink() > 1 { 0 } else { file.blocks() * 512 }))
            })
        });
        objects.collect()
    }

    /// Also removes what an interrupted write left. Returns the bytes freed and the bytes left.
    pub fn keep_only(&mut self, loose: &[(Oid, u64)], wanted: &HashSet<Oid>) -> (u64, u64) {
        // Its cache would go on answering for what is removed.
        self.repository.take();
        let entries = self.folder.join("objects").read_dir().into_iter().flatten().flatten();
        let drafts = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"tmp_"));
        drafts.for_each(|draft| _ = fs::remove_file(draft.path()));
        let is_removed = |id: &Oid| {
            !wanted.contains(id) && fs::remove_file(self.folder.join("objects").join(loose_name(*id))).is_ok()
        };
        loose.iter().fold(
            (0, 0),
            |(freed, left), (id, size)| if is_removed(id) { (freed + size, left) } else { (freed, left + size) },
        )
    }
}

/// Bundles the small ones of these, which all start with the same byte, and hard-links the others. Returns the rest.
fn take_loose(source: &Path, ours: &Path, bundle: &Path, ids: &[Oid]) -> io::Result<Vec<Oid>> {
    let first = bundle.file_name().unwrap_or_default();
    let folder = File::open(source.join(first))?;
    // One that is there already may be in use, and so stays as it is.
    let file = File::create_new(bundle).ok();
    let (mut small, mut missed, mut buffer) = (Bundle::default(), Vec::new(), [0; LARGEST_BUNDLED + 1]);
    for &id in ids {
        let opened = rustix::fs::openat(&folder, &hex(id)[2..], OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty());
        match opened.and_then(|object| rustix::io::read(object, &mut buffer)) {
            Ok(length @ 1..=LARGEST_BUNDLED) if file.is_some() => small.add(id, &buffer[..length]),
            Ok(1..)
                if fs::create_dir_all(ours.join(first)).and_then(|()| link(source, ours, &loose_name(id))).is_ok() => {}
            _ => missed.push(id),
        }
    }
    file.map_or(Ok(()), |file| small.write(file)).map(|()| missed)
}

fn link(source: &Path, ours: &Path, name: &Path) -> io::Result<()> {
    match fs::hard_link(source.join(name), ours.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}

/// libgit2's own is several times slower.
fn hex(id: Oid) -> [u8; 40] {
    let bytes = id.as_bytes();
    std::array::from_fn(|at| b"0123456789abcdef"[usize::from(bytes[at / 2] >> (4 - at % 2 * 4) & 15)])
}

fn loose_name(id: Oid) -> PathBuf {
    let hex = id.to_string();
    Path::new(&hex[..2]).join(&hex[2..])
}
