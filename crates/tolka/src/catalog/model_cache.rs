//! An LRU cache of loaded models with a memory budget.

use std::process;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tolka_runtime::lock;

use crate::{Error, Result};

/// The interval at which a load that waits for memory polls. There is no notification when a model becomes idle.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A loaded model. It is in use while a clone exists.
pub(super) trait CachedModel: Clone {
    fn bytes(&self) -> usize;
    fn is_in_use(&self) -> bool;
}

pub(super) struct ModelCache<T> {
    budget: usize,
    /// The maximum time that a load waits for the users of the models that it must evict.
    eviction_timeout: Duration,
    state: Mutex<CacheState<T>>,
    load_ended: Condvar,
}

struct CacheState<T> {
    /// The least recently used comes first.
    slots: Vec<CacheSlot<T>>,
    /// The id of the process that is loading a model. Loads are serialized, since compiling needs much memory. The id
    /// keeps a forked child from waiting for its parent's thread.
    loading_process_id: Option<u32>,
}

struct CacheSlot<T> {
    key: usize,
    model: T,
    /// A model that is being evicted accepts no new users, since continuous use would otherwise block the eviction.
    is_evicting: bool,
}

impl<T: CachedModel> ModelCache<T> {
    pub fn new(budget: usize, eviction_timeout: Duration) -> Self {
        let state = Mutex::new(CacheState { slots: Vec::new(), loading_process_id: None });
        Self { budget, eviction_timeout, state, load_ended: Condvar::new() }
    }

    /// The bytes that the model for `key` counts against the budget, or 0 if it is not loaded.
    pub fn get_model_bytes(&self, key: usize) -> usize {
        lock(&self.state).slots.iter().find(|slot| slot.key == key).map_or(0, |slot| slot.model.bytes())
    }

    /// Acquires the models for all `keys` at once, since holding one while waiting for another could deadlock.
    pub fn get_or_load(&self, keys: &[usize], load: impl Fn(usize) -> Result<T>) -> Result<Vec<T>> {
        let (mut state, mut has_waited) = (lock(&self.state), false);
        loop {
            // A thread that has waited for a model may use it even if it is already marked for eviction.
            let is_available =
                |&key| state.slots.iter().any(|slot| slot.key == key && (has_waited || !slot.is_evicting));
            if keys.iter().all(is_available) {
                return Ok(keys.iter().filter_map(|&key| state.touch(key)).collect());
            } else if state.loading_process_id != Some(process::id()) {
                break;
            }
            (state, has_waited) = (self.load_ended.wait(state).unwrap_or_else(PoisonError::into_inner), true);
        }
        state.loading_process_id = Some(process::id());
        let present: Vec<_> = keys.iter().map(|&key| state.touch(key)).collect();
        drop(state);
        let _load_guard = LoadGuard(self);

        // A model's size is known once it is mapped, and it takes memory only once it runs.
        let models = keys.iter().zip(present).map(|(&key, model)| model.map_or_else(|| load(key), Ok));
        let models = models.collect::<Result<Vec<_>>>()?;
        let required_bytes = models.iter().map(T::bytes).sum();
        let too_large = || Error::ExceedsMemoryBudget { required_bytes, budget_bytes: self.budget };
        let mut state = self.evict_until_fits(self.budget.checked_sub(required_bytes).ok_or_else(too_large)?, keys)?;
        state.slots.retain(|slot| !keys.contains(&slot.key));
        state.slots.extend(keys.iter().zip(models.clone()).map(|(&key, model)| CacheSlot {
            key,
            model,
            is_evicting: false,
        }));
        Ok(models)
    }

    /// Evicts models until those other than `keys` use at most `max_bytes`: idle ones first, then the least recently
    /// used.
    fn evict_until_fits(&self, max_bytes: usize, keys: &[usize]) -> Result<MutexGuard<'_, CacheState<T>>> {
        let deadline = Instant::now() + self.eviction_timeout;
        loop {
            let mut state = lock(&self.state);
            let mut others: Vec<_> = state.slots.iter_mut().filter(|slot| !keys.contains(&slot.key)).collect();
            others.sort_by_cached_key(|slot| (slot.model.is_in_use(), !slot.is_evicting));
            let mut excess = others.iter().map(|slot| slot.model.bytes()).sum::<usize>().saturating_sub(max_bytes);
            if excess == 0 {
                return Ok(state);
            }
            for slot in others {
                slot.is_evicting = excess > 0;
                excess = excess.saturating_sub(slot.model.bytes());
            }
            let evicted: Vec<_> =
                state.slots.extract_if(.., |slot| slot.is_evicting && !slot.model.is_in_use()).collect();
            // Unloading joins the engine's threads, so the lock is released to avoid blocking the users of other
            // models.
            drop(state);
            if evicted.is_empty() {
                if Instant::now() >= deadline {
                    return Err(Error::MemoryBudgetInUse);
                }
                std::thread::sleep(POLL_INTERVAL);
            }
        }
    }
}

impl<T: Clone> CacheState<T> {
    /// Returns the model for `key` if it is loaded, and marks it as the most recently used.
    fn touch(&mut self, key: usize) -> Option<T> {
        let index = self.slots.iter().position(|slot| slot.key == key)?;
        self.slots[index..].rotate_left(1);
        self.slots.last().map(|slot| slot.model.clone())
    }
}

/// Ends a load when dropped, including on an error or a panic.
struct LoadGuard<'a, T>(&'a ModelCache<T>);

impl<T> Drop for LoadGuard<'_, T> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.loading_process_id = None;
        state.slots.iter_mut().for_each(|slot| slot.is_evicting = false);
        self.0.load_ended.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;

    use super::*;

    impl CachedModel for Arc<usize> {
        fn bytes(&self) -> usize {
            **self
        }

        fn is_in_use(&self) -> bool {
            Arc::strong_count(self) > 1
        }
    }

    /// A model's key is its size.
    fn get_models(cache: &ModelCache<Arc<usize>>, keys: &[usize]) -> Result<Vec<Arc<usize>>> {
        cache.get_or_load(keys, |key| Ok(Arc::new(key)))
    }

    fn list_loaded_keys(cache: &ModelCache<Arc<usize>>) -> Vec<usize> {
        (1..20).filter(|&key| cache.get_model_bytes(key) > 0).collect()
    }

    #[test]
    fn evicts_least_recently_used_idle_model() {
        let cache = ModelCache::new(10, Duration::ZERO);
        for key in [3, 4, 3, 5] {
            get_models(&cache, &[key]).unwrap();
        }
        assert_eq!(list_loaded_keys(&cache), [3, 5]);
        let _in_use = get_models(&cache, &[3]).unwrap();
        get_models(&cache, &[5]).unwrap();
        get_models(&cache, &[6]).unwrap();
        assert_eq!(list_loaded_keys(&cache), [3, 6]);
        assert!(matches!(get_models(&cache, &[8]), Err(Error::MemoryBudgetInUse)));
        assert!(matches!(
            get_models(&cache, &[3, 8]),
            Err(Error::ExceedsMemoryBudget { required_bytes: 11, budget_bytes: 10 })
        ));
        get_models(&cache, &[7, 3]).unwrap();
        assert_eq!(list_loaded_keys(&cache), [3, 7]);
    }

    #[test]
    fn continuous_use_avoids_starvation_and_respects_budget() {
        let (cache, in_use) = (ModelCache::new(10, Duration::from_secs(600)), [6, 7].map(|_| AtomicUsize::new(0)));
        let use_model = |index: usize| {
            for _ in 0..30 {
                let _model = get_models(&cache, &[6 + index]).unwrap();
                in_use[index].fetch_add(1, Ordering::SeqCst);
                thread::sleep(Duration::from_micros(200));
                assert_eq!(in_use[1 - index].load(Ordering::SeqCst), 0);
                in_use[index].fetch_sub(1, Ordering::SeqCst);
            }
        };
        thread::scope(|scope| (0..6).for_each(|thread| drop(scope.spawn(move || use_model(thread % 2)))));
    }
}
