//! The weather, from Open-Meteo.

use super::{Method, items, json, request, words};
use crate::config::Services;
use crate::protocol::{Context, Error, Result};
use serde_json::Value;

/// Now, and for three days. What follows a comma chooses among places of one name.
pub async fn forecast(services: &Services, place: &str, in_fahrenheit: bool) -> Result<String> {
    let (name, region) = place.split_once(',').unwrap_or((place, ""));
    let query = [("name", name.trim()), ("count", "20"), ("language", "en")];
    let found = json(request(Method::GET, &services.geocoding_url, "/v1/search", &query)?)
        .await
        .context(|| "Open-Meteo failed")?;
    let lies_in = |it: &&Value| {
        let is_named = |part: &str| {
            ["admin1", "country", "country_code"].iter().any(|field| words(&it[field]).eq_ignore_ascii_case(part))
        };
        region.split(',').map(str::trim).all(|part| part.is_empty() || is_named(part))
    };
    let unknown = || {
        Error::new(format!("Open-Meteo knows no place `{place}`"))
            .hint("Write TOWN, or TOWN, REGION or COUNTRY in full.")
    };
    let town = items(&found["results"]).iter().find(lies_in).ok_or_else(unknown)?;
    let (latitude, longitude) = (town["latitude"].to_string(), town["longitude"].to_string());
    let query = [
        ("latitude", &*latitude),
        ("longitude", &longitude),
        ("current", "temperature_2m,weather_code"),
        ("daily", "weather_code,temperature_2m_min,temperature_2m_max"),
        ("forecast_days", "3"),
        ("timezone", "auto"),
        ("temperature_unit", if in_fahrenheit { "fahrenheit" } else { "celsius" }),
    ];
    let report = json(request(Method::GET, &services.weather_url, "/v1/forecast", &query)?)
        .await
        .context(|| "Open-Meteo failed")?;
    let degrees = |value: &Value| {
        value.as_f64().map_or("unknown".into(), |it| format!("{it} °{}", if in_fahrenheit { 'F' } else { 'C' }))
    };
    let (now, daily) = (&report["current"], &report["daily"]);
    let day = |(index, date): (usize, &Value)| {
        let [low, high] = ["temperature_2m_min", "temperature_2m_max"].map(|field| degrees(&daily[field][index]));
        format!("{}: {}, {low} to {high}\n", words(date), sky(&daily["weather_code"][index]))
    };
    let names =
        Vec::from_iter(["name", "admin1", "country"].iter().filter_map(|field| town[field].as_str())).join(", ");
    let days: String = items(&daily["time"]).iter().enumerate().map(day).collect();
    Ok(format!(
        "{names}: {}, {}\n{days}Weather data by Open-Meteo.com (CC BY 4.0)",
        sky(&now["weather_code"]),
        degrees(&now["temperature_2m"])
    ))
}

/// From a WMO code.
fn sky(code: &Value) -> &'static str {
    match code.as_u64() {
        Some(0) => "clear",
        Some(1) => "mainly clear",
        Some(2) => "partly cloudy",
        Some(3) => "overcast",
        Some(45 | 48) => "fog",
        Some(56 | 57 | 66 | 67) => "freezing rain",
        Some(51..=55) => "drizzle",
        Some(61..=65) => "rain",
        Some(71..=77) => "snow",
        Some(80..=82) => "showers",
        Some(85 | 86) => "snow showers",
        Some(95..=99) => "thunderstorm",
        _ => "sky unknown",
    }
}
