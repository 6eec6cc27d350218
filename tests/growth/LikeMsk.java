import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.time.OffsetDateTime;
import java.time.format.DateTimeFormatter;
import java.util.*;
import javax.security.auth.callback.*;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.*;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Admits unexpired tokens of one access key and region, and refuses topics with segment.ms. */
public class LikeMsk implements AuthenticateCallbackHandler, CreateTopicPolicy {
    record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
        implements OAuthBearerToken {}

    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        for (Callback callback : callbacks) {
            if (!(callback instanceof OAuthBearerValidatorCallback check))
                throw new UnsupportedCallbackException(callback);
            if (admits(check.tokenValue()))
                check.token(new Token(check.tokenValue(), Set.of(), System.currentTimeMillis() + 60_000, "banditd", null));
            else
                check.error("invalid_token", null, null);
        }
    }

    private boolean admits(String token) {
        String url = new String(Base64.getUrlDecoder().decode(token), StandardCharsets.UTF_8);
        Map<String, String> query = new HashMap<>();
        for (String pair : url.split("\\?")[1].split("&"))
            query.put(pair.split("=")[0], URLDecoder.decode(pair.split("=")[1], StandardCharsets.UTF_8));
        var signed = OffsetDateTime.parse(query.get("X-Amz-Date"), DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX"));
        long graceSeconds = 2;
        return query.get("Action").equals("kafka-cluster:Connect")
            && query.get("X-Amz-Credential").matches("dummy-key/\\d{8}/eu-west-1/kafka-cluster/aws4_request")
            && signed.plusSeconds(Long.parseLong(query.get("X-Amz-Expires")) + graceSeconds).isAfter(OffsetDateTime.now());
    }

    public void validate(RequestMetadata topic) {
        if (topic.configs().containsKey("segment.ms"))
            throw new PolicyViolationException("segment.ms cannot be set");
    }

    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> jaas) {}

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
