description: Says what to pack for a three-day trip, from sample weather data.
model: claude-sonnet-4-6
inputs:
  city: {type: string, default: Denver}
system: You help people pack for trips.
prompt: I leave for {{ inputs.city }} for three days. What is the weather today and after?
tools:
  get_weather: {python: ../tools/weather.py:get_weather, idempotent: true}
  get_forecast: {python: ../tools/weather.py:get_forecast, idempotent: true}
stop:
  max_turns: 8
  token_budget: 20000
  allowed_stop_reasons: [end_turn]
