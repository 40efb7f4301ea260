# flow run workflows/writer.yaml -i brief="The office is closed on Monday for repairs."
description: Writes a short announcement, and revises it until a critic approves.
import: lib/models.yaml
model: standard
inputs:
  brief:
    type: string
    default: The library now stays open until 9 pm on weekdays, starting on 1 March.
stop: {token_budget: 30000, cost_budget: 0.25}
steps:
  refine:
    repeat: {until: "{{ steps.critic.output.approved }}", max: 3}
    # After the third round, give the last draft instead of stopping the run.
    stop: {on_limit: wrap_up}
    steps:
      writer:
        prompt: |
          Write an announcement of two sentences. Answer with the announcement alone.
          Brief: {{ inputs.brief }}
          {% if round > 1 %}
          Your last draft: {{ previous.writer.output }}
          Improve it with this feedback: {{ previous.critic.output.feedback }}
          {% endif %}
        max_tokens: 300
      critic:
        system: {file: prompts/critic.md}
        prompt: |
          Brief: {{ inputs.brief }}
          Draft: {{ steps.writer.output }}
        max_tokens: 300
        output:
          type: object
          properties:
            feedback: {type: string}
            approved: {type: boolean}
          required: [feedback, approved]
    result:
      text: "{{ steps.writer.output }}"
      approved: "{{ steps.critic.output.approved }}"
      rounds: "{{ round }}"
