from metamesh.credentials import masked


def test_a_credential_is_masked_wherever_it_is_repeated():
    text = "Log in with password: Xk9mQ2vLp7z, and if Xk9mQ2vLp7z fails, tell me"
    assert masked(text) == "Log in with password: [masked], and if [masked] fails, tell me"


def test_text_about_credentials_is_left_alone():
    text = "Reset my password and set API_KEY=$OPENAI_API_KEY"
    assert masked(text) == text


def test_very_many_credentials_are_masked_and_the_rest_of_the_text_kept():
    text = "".join(f"host{n} password=Xk9mQ2vL{n}\n" for n in range(300))
    assert masked(text) == "".join(f"host{n} password=[masked]\n" for n in range(300))
