//! The environment variables, read as `huggingface_hub` reads them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, thread};

use super::proxy::Proxies;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT_SECONDS: u32 = 30;

pub(super) struct Settings {
    pub cache: PathBuf,
    /// Without a final slash.
    pub endpoint: String,
    pub token: Option<Token>,
    pub offline: bool,
    /// The timeout for connecting, and for each read or write.
    pub timeout: Duration,
    pub proxies: Proxies,
    /// Waits before a retry. Tests replace it.
    pub sleep: Box<dyn Fn(Duration) + Sync>,
}

pub(super) struct Token {
    pub value: String,
    /// The variable or the file that it is from, for messages.
    pub origin: String,
}

impl Token {
    fn new(text: &str, origin: String) -> Option<Self> {
        let value = text.replace(['\r', '\n'], "").trim().to_owned();
        (!value.is_empty()).then_some(Self { value, origin })
    }
}

impl Settings {
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self, &'static str> {
        let get_first = |names: &[&str]| names.iter().find_map(|name| lookup(name).filter(|value| !value.is_empty()));
        let get_text = |names: &[&str]| get_first(names).map(|value| value.to_string_lossy().into_owned());
        let get_path = |names: &[&str]| get_first(names).and_then(|value| expand_tilde(value.into()));
        let is_set = |names: &[&str]| {
            get_text(names).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
        };

        let get_user_cache = || get_path(&["XDG_CACHE_HOME"]).or_else(|| expand_tilde("~/.cache".into()));
        let home = get_path(&["HF_HOME"]).or_else(|| Some(get_user_cache()?.join("huggingface")));
        let join_home = |name| home.as_ref().map(|home| home.join(name));
        let cache = get_path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).or_else(|| join_home("hub"));
        let read_variable = |name: &str| Token::new(&get_text(&[name])?, name.into());
        let read_token_file = || {
            let path = get_path(&["HF_TOKEN_PATH"]).or_else(|| join_home("token"))?;
            Token::new(&fs::read_to_string(&path).ok()?, path.display().to_string())
        };
        let token = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"].into_iter().find_map(read_variable).or_else(read_token_file);
        let seconds = get_text(&["HF_HUB_DOWNLOAD_TIMEOUT"]).map_or(Ok(DEFAULT_TIMEOUT_SECONDS), |value| value.parse());
        let seconds = seconds.map_err(|_| "HF_HUB_DOWNLOAD_TIMEOUT is not a whole number of seconds")?;
        Ok(Self {
            cache: cache.ok_or("there is no home directory to download into; set HF_HOME")?,
            endpoint: get_text(&["HF_ENDPOINT"]).as_deref().unwrap_or(DEFAULT_ENDPOINT).trim_end_matches('/').into(),
            token: token.filter(|_| !is_set(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"])),
            offline: is_set(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]),
            timeout: Duration::from_secs(seconds.into()),
            proxies: Proxies::from_variables(&lookup),
            sleep: Box::new(thread::sleep),
        })
    }
}

fn expand_tilde(path: PathBuf) -> Option<PathBuf> {
    match path.strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}
