//! The named parameters of a request, from its query string, JSON body or form.
//!
//! No JSON tree is built, since that can take a hundred times the size of its text. Unknown fields are skipped, and a
//! known one stays a slice of the body until a route parses it as the type that it expects.

use std::collections::BTreeMap;
use std::fmt;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use percent_encoding::percent_decode;
use serde::Deserializer;
use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::access;
use crate::error::{ApiError, Result};

/// The maximum number of texts in a list, which is OpenAI's limit.
const MAX_TEXTS: usize = 2048;
/// The size limit of a setting, such as a name or a key. Error messages may quote it.
const MAX_SETTING_BYTES: usize = 8 << 10;
/// The fields that any route reads.
const FIELD_NAMES: [&str; 14] = [
    access::KEY_FIELD,
    "alternatives",
    "columns",
    "dimensions",
    "encoding",
    "encoding_format",
    "format",
    "glossary",
    "input",
    "model",
    "needs_review",
    "q",
    "source",
    "target",
];

#[derive(Default)]
pub struct RequestFields {
    values: BTreeMap<&'static str, FieldValue>,
    /// The multipart field named `file`.
    pub file: Option<Upload>,
}

enum FieldValue {
    /// Valid JSON text.
    Json(Bytes),
    /// One string for each occurrence of the name, so that no text is dropped.
    Form(Vec<String>),
}

pub struct Upload {
    pub name: String,
    pub bytes: Bytes,
}

impl RequestFields {
    pub fn from_query(request_head: &Parts) -> Result<Self> {
        let mut fields = Self::default();
        fields.add_form(request_head.uri.query().unwrap_or_default().as_bytes())?;
        Ok(fields)
    }

    /// Adds the fields of `body`, which override existing ones. If `body` is malformed, `self` is unchanged.
    pub async fn add_body(&mut self, request_head: &Parts, body: Bytes) -> Result<()> {
        let mut fields = Self::default();
        let content_type = access::get_header(&request_head.headers, "content-type").unwrap_or_default();
        let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let json = body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&body);
        match &*media_type {
            _ if body.is_empty() => {}
            "multipart/form-data" => fields.add_multipart(content_type, body).await?,
            // JSON is detected by content, since `curl -d` labels every body as a form and `fetch` as plain text.
            _ if json.trim_ascii_start().starts_with(b"{") => {
                let mut deserializer = serde_json::Deserializer::from_slice(json);
                let values = deserializer.deserialize_map(FieldVisitor { body: &body });
                fields.values = (values.and_then(|values| deserializer.end().map(|()| values)))
                    .map_err(|cause| ApiError::bad_request(format!("not a JSON object: {cause}")))?;
            }
            // serde's message for another type would quote the whole body, escaped.
            _ if media_type.ends_with("json") => {
                return Err(ApiError::bad_request("not a JSON object: it does not start with {"));
            }
            "application/x-www-form-urlencoded" | "" => fields.add_form(&body)?,
            _ => {
                return Err(ApiError::new(
                    StatusCode::UNSUPPORTED_MEDIA_TYPE,
                    format!("send JSON or a form, not {media_type}"),
                ));
            }
        }
        self.values.extend(fields.values);
        self.file = fields.file;
        Ok(())
    }

    fn add_form(&mut self, form: &[u8]) -> Result<()> {
        let decode = |bytes: &[u8]| {
            let with_spaces: Vec<_> = bytes.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
            percent_decode(&with_spaces).collect::<Vec<_>>()
        };
        for pair in form.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()) {
            let mut name_and_value = pair.splitn(2, |&byte| byte == b'=');
            if let Some(name) = find_field_name(&decode(name_and_value.next().unwrap_or_default())) {
                self.add_form_value(name, decode(name_and_value.next().unwrap_or_default()))?;
            }
        }
        Ok(())
    }

    async fn add_multipart(&mut self, content_type: &str, body: Bytes) -> Result<()> {
        let request = Request::builder().header(header::CONTENT_TYPE, content_type).body(body.into());
        let mut request = request.map_err(ApiError::bad_request)?;
        // The server's own limit has been applied.
        DefaultBodyLimit::disable().apply(&mut request);
        let mut parts = Multipart::from_request(request, &()).await.map_err(ApiError::bad_request)?;
        let to_api_error = |cause: axum::extract::multipart::MultipartError| ApiError::bad_request(cause.body_text());
        while let Some(part) = parts.next_field().await.map_err(to_api_error)? {
            let [name, file_name] = [part.name(), part.file_name()].map(|name| name.unwrap_or_default().to_owned());
            let bytes = part.bytes().await.map_err(to_api_error)?;
            match (&*name, find_field_name(name.as_bytes())) {
                ("file", _) if self.file.is_some() => {
                    return Err(ApiError::invalid_field("file", "is repeated; send one at a time"));
                }
                ("file", _) => self.file = Some(Upload { name: file_name, bytes }),
                (_, Some(name)) => self.add_form_value(name, bytes.into())?,
                (_, None) => {}
            }
        }
        Ok(())
    }

    fn add_form_value(&mut self, name: &'static str, bytes: Vec<u8>) -> Result<()> {
        if let FieldValue::Form(texts) = self.values.entry(name).or_insert(FieldValue::Form(Vec::new())) {
            if texts.len() == MAX_TEXTS {
                return Err(ApiError::invalid_field(name, format!("is repeated too often; the limit is {MAX_TEXTS}")));
            }
            texts.push(String::from_utf8(bytes).map_err(|_| ApiError::invalid_field(name, "is not valid UTF-8"))?);
        }
        Ok(())
    }

    /// Returns the field `name`. JSON `null` counts as absent.
    fn get_value(&self, name: &str) -> Option<&FieldValue> {
        debug_assert!(FIELD_NAMES.contains(&name), "{name} is not in FIELD_NAMES");
        self.values.get(name).filter(|value| !matches!(value, FieldValue::Json(json) if json == "null"))
    }

    /// The JSON text of a field that came in a JSON body.
    pub fn get_json(&self, name: &str) -> Option<&[u8]> {
        if let FieldValue::Json(json) = self.get_value(name)? { Some(json) } else { None }
    }

    pub fn is_list(&self, name: &str) -> bool {
        match self.get_value(name) {
            Some(FieldValue::Json(json)) => json.starts_with(b"["),
            Some(FieldValue::Form(texts)) => texts.len() > 1,
            None => false,
        }
    }

    /// Parses a field as `T`. If it has another type, the error says that it must be `expected_type`.
    pub fn parse<T: DeserializeOwned>(&self, name: &'static str, expected_type: &str) -> Result<Option<T>> {
        let parse_value = |value: &FieldValue| match value {
            FieldValue::Json(json) => serde_json::from_slice(json),
            FieldValue::Form(texts) if texts.len() == 1 => T::deserialize(StrDeserializer::new(&texts[0])),
            FieldValue::Form(texts) => T::deserialize(SeqDeserializer::new(texts.iter().map(String::as_str))),
        };
        self.get_value(name).map(parse_value).transpose().map_err(|cause| match cause.is_data() {
            true => ApiError::invalid_field(name, format!("must be {expected_type}")),
            false => ApiError::invalid_field(name, format!("is not valid JSON: {cause}")),
        })
    }

    /// Returns an optional string setting. An empty string counts as absent, since forms send one for an unset field.
    pub fn get_string(&self, name: &'static str) -> Result<Option<String>> {
        self.check_setting_size(name)?;
        Ok(self.parse::<String>(name, "a string")?.filter(|text| !text.is_empty()))
    }

    fn check_setting_size(&self, name: &'static str) -> Result<()> {
        match self.measure_bytes(name) {
            ..=MAX_SETTING_BYTES => Ok(()),
            _ => Err(ApiError::invalid_field(name, format!("is too long; the limit is {MAX_SETTING_BYTES} bytes"))),
        }
    }

    /// Copies the given settings, for a connection that outlives its request.
    pub fn select_settings(&self, names: &[&'static str]) -> Result<Self> {
        let mut settings = Self::default();
        for &name in names {
            settings.values.extend(self.get_string(name)?.map(|text| (name, FieldValue::Form(vec![text]))));
        }
        Ok(settings)
    }

    /// Returns an optional flag, which a form sends as text.
    pub fn parse_flag(&self, name: &'static str) -> Result<Option<bool>> {
        const EXPECTED_TYPE: &str = "true or false";
        match self.get_string(name) {
            Ok(text) => (text.map(|text| text.to_ascii_lowercase().parse()).transpose())
                .map_err(|_| ApiError::invalid_field(name, format!("must be {EXPECTED_TYPE}"))),
            Err(_) => self.parse(name, EXPECTED_TYPE),
        }
    }

    pub fn parse_integer(&self, name: &'static str, range: std::ops::RangeInclusive<usize>) -> Result<Option<usize>> {
        self.check_setting_size(name)?;
        let expected_type = format!("a whole number from {} to {}", range.start(), range.end());
        let count = match self.get_string(name) {
            Ok(None) => return Ok(None),
            Ok(Some(digits)) => digits.parse().ok(),
            Err(_) => self.parse(name, &expected_type)?,
        };
        let count = count.filter(|count| range.contains(count));
        count.map(Some).ok_or_else(|| ApiError::invalid_field(name, format!("must be {expected_type}")))
    }

    /// Parses a required list of at most [`MAX_TEXTS`] items. A single item is parsed as a list of one.
    pub fn parse_list<T: DeserializeOwned>(&self, name: &'static str, expected_type: &str) -> Result<Vec<T>> {
        if !self.is_list(name) {
            return Ok(vec![
                self.parse(name, expected_type)?.ok_or_else(|| ApiError::invalid_field(name, "is missing"))?,
            ]);
        }
        // Counting allocates nothing.
        match self.parse::<Vec<IgnoredAny>>(name, expected_type)?.map_or(0, |items| items.len()) {
            0 => Err(ApiError::invalid_field(name, "is an empty list")),
            1..=MAX_TEXTS => Ok(self.parse(name, expected_type)?.unwrap_or_default()),
            item_count => {
                Err(ApiError::invalid_field(name, format!("has {item_count} items, and the limit is {MAX_TEXTS}")))
            }
        }
    }

    /// The size of a field as it was sent, in bytes.
    pub fn measure_bytes(&self, name: &str) -> usize {
        match self.get_value(name) {
            Some(FieldValue::Json(json)) => json.len(),
            Some(FieldValue::Form(texts)) => texts.iter().map(String::len).sum(),
            None => 0,
        }
    }
}

fn find_field_name(name: &[u8]) -> Option<&'static str> {
    FIELD_NAMES.into_iter().find(|known| known.as_bytes() == name)
}

/// Collects the known fields of a JSON object in `body`.
struct FieldVisitor<'a> {
    body: &'a Bytes,
}

impl<'a> Visitor<'a> for FieldVisitor<'a> {
    type Value = BTreeMap<&'static str, FieldValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut values = BTreeMap::new();
        while let Some((key, json)) = map.next_entry::<String, &RawValue>()? {
            if let Some(name) = find_field_name(key.as_bytes()) {
                values.insert(name, FieldValue::Json(self.body.slice_ref(json.get().as_bytes())));
            }
        }
        Ok(values)
    }
}
