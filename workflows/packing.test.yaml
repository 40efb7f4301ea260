# The recording is a real run on the embedded model. The scripts are written, and no model's words.
tools:
  get_weather: real
  get_forecast: real

cases:
  looks up the weather and the forecast:
    recording: recordings/packing.jsonl
    expect:
      called:
        - get_weather: {city: {contains: Denver}}
        - get_forecast: {city: {contains: Denver}}
      output: {matches: (?i)snow|sun|cloud}
      max_turns: 4
      max_tokens: 5000

  tells the model of a city that the data lacks:
    inputs: {city: Atlantis}
    script:
      - sees: I leave for Atlantis
        call: {get_weather: {city: Atlantis}}
      - sees: the sample data has no Atlantis
        text: I have no weather for Atlantis.
    expect:
      not_called: get_forecast

  goes on when one tool is down:
    tools:
      get_weather: {returns: "Hail, 3 C."}
      get_forecast: {fails: The service is down.}
    script:
      - call: [get_weather: {city: Denver}, get_forecast: {city: Denver}]
      - sees: [Hail, The service is down.]
        text: There is hail today, and I have no forecast.
    expect:
      output: {contains: hail}

  stops on a refusal:
    script:
      - {text: I cannot help with that., stop_reason: refusal}
    expect: {status: stopped, reason: allowed_stop_reasons}
