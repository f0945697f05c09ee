//! Tests the disk cache of compiled models, which are called plans.

use std::fs;
use std::path::Path;

use tempfile::tempdir;
use tolka::{PlanCache, Precision, Translation};

use crate::Fixture;

fn translate_cached(fixture: &Fixture, cache: &PlanCache) -> Vec<Translation> {
    fixture.create_builder().cache(cache.clone()).build().unwrap().translate(fixture.list_sources()).unwrap()
}

fn translate_uncached(fixture: &Fixture) -> Vec<Translation> {
    fixture.create_builder().build().unwrap().translate(fixture.list_sources()).unwrap()
}

fn create_unlimited_cache(directory: &Path) -> PlanCache {
    PlanCache::new(directory, u64::MAX)
}

#[test]
#[cfg(unix)]
fn plans_are_readable_only_by_owner() {
    use std::os::unix::fs::PermissionsExt;
    let get_mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let (parent, fixture) = (tempdir().unwrap(), Fixture::load("t5"));
    fs::set_permissions(&parent, fs::Permissions::from_mode(0o755)).unwrap();
    for (directory, expected_mode) in [(parent.path().join("new"), 0o700), (parent.path().into(), 0o755)] {
        let cache = create_unlimited_cache(&directory);
        translate_cached(&fixture, &cache);
        assert_eq!((get_mode(&directory), get_mode(&cache.list_entries().unwrap()[0].path)), (expected_mode, 0o600));
    }
}

#[test]
#[cfg(unix)]
fn plan_is_reused_and_rebuilt_when_corrupt() {
    use std::os::unix::fs::MetadataExt;
    let (directory, fixture) = (tempdir().unwrap(), Fixture::load("t5"));
    let (cache, expected) = (create_unlimited_cache(directory.path()), translate_uncached(&fixture));
    assert_eq!(translate_cached(&fixture, &cache), expected);
    let path = cache.list_entries().unwrap().remove(0).path;
    let (original, inode) = (fs::read(&path).unwrap(), path.metadata().unwrap().ino());
    assert_eq!(translate_cached(&fixture, &cache), expected);
    assert_eq!(path.metadata().unwrap().ino(), inode, "the plan was written again");
    for length in [0, 100, original.len() - 1] {
        fs::write(&path, &original[..length]).unwrap();
        assert_eq!(translate_cached(&fixture, &cache), expected);
        assert_eq!(fs::read(&path).unwrap(), original);
    }
    // One weight is changed by a write, and then by simulated disk corruption, which keeps an old modification time.
    let mut changed = original.clone();
    *changed.last_mut().unwrap() ^= 1;
    for keeps_mtime in [false, true] {
        let old_mtime = path.metadata().unwrap().modified().unwrap() - std::time::Duration::from_secs(86_400);
        fs::write(&path, &changed).unwrap();
        if keeps_mtime {
            fs::File::open(&path).unwrap().set_modified(old_mtime).unwrap();
        }
        assert_eq!(translate_cached(&fixture, &cache), expected);
        assert!(fs::read(&path).unwrap() == original);
    }
}

#[test]
fn modified_model_is_recompiled() {
    let (plans, models) = (tempdir().unwrap(), tempdir().unwrap());
    let (cache, fixture) = (create_unlimited_cache(plans.path()), Fixture::load("marian-spm").copy_to(models.path()));
    let (before, settings) = (translate_cached(&fixture, &cache), models.path().join("decoder.yml"));
    let old = fs::read_to_string(&settings).unwrap();
    let kept = old.lines().filter(|line| !line.starts_with("word-penalty")).collect::<Vec<_>>().join("\n");
    fs::write(settings, kept + "\nword-penalty: 2\n").unwrap();
    assert_ne!(translate_uncached(&fixture), before);
    assert_eq!(translate_cached(&fixture, &cache), translate_uncached(&fixture));
    assert_eq!(cache.list_entries().unwrap().len(), 1);
}

#[test]
fn concurrent_builds_leave_one_valid_plan() {
    let (directory, fixture) = (tempdir().unwrap(), Fixture::load("marian-spm"));
    let (cache, expected) = (create_unlimited_cache(directory.path()), translate_uncached(&fixture));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(translate_cached(&fixture, &cache), expected));
        }
    });
    assert!(matches!(&cache.list_entries().unwrap()[..], [entry] if entry.description.is_some()));
}

#[test]
fn unwritable_cache_directory_does_not_change_results() {
    let (file, fixture) = (tempfile::NamedTempFile::new().unwrap(), Fixture::load("marian-spm"));
    assert_eq!(
        translate_cached(&fixture, &create_unlimited_cache(&file.path().join("plans"))),
        translate_uncached(&fixture)
    );
}

#[test]
fn size_limit_evicts_only_oldest_plan() {
    let (directory, fixture) = (tempdir().unwrap(), Fixture::load("marian-spm"));
    let unrelated_file = directory.path().join("unrelated.plan");
    fs::write(&unrelated_file, "mine").unwrap();
    let compile =
        |cache: &PlanCache, precision| drop(fixture.create_builder().cache(cache.clone()).precision(precision).build());
    compile(&create_unlimited_cache(directory.path()), Precision::F32);
    let cache = PlanCache::new(
        directory.path(),
        create_unlimited_cache(directory.path()).list_entries().unwrap()[0].bytes + 1000,
    );
    compile(&cache, Precision::Bf16);
    let removed = cache.clear().unwrap();
    assert!(matches!(&removed[..], [entry] if entry.description.as_ref().unwrap().contains("bf16")), "{removed:?}");
    assert!(cache.list_entries().unwrap().is_empty() && unrelated_file.exists());
}

#[test]
fn alignment_option_reuses_plan() {
    let directory = tempfile::tempdir().unwrap();
    for alignment in [false, true] {
        let builder = Fixture::load("marian-spm")
            .create_builder()
            .precision(Precision::F32)
            .cache(create_unlimited_cache(directory.path()));
        builder.with(tolka::Options { alignment, ..Default::default() }).build().unwrap();
    }
    assert_eq!(create_unlimited_cache(directory.path()).list_entries().unwrap().len(), 1);
}
